"""The style sheet, scripts and icons. Like all else they are behind the login, which a mounted folder would not be."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

router = APIRouter()


@cache
def _files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(Path(__file__).with_name("static").iterdir())}


@cache
def static_version() -> str:
    return hashlib.sha256(b"".join(_files().values())).hexdigest()[:12]


@router.get("/static/{name}")
async def static_file(name: str, v: str = "") -> Response:
    if name not in _files():
        raise HTTPException(404, "There is no such file.")
    lifetime = "max-age=31536000, immutable" if v == static_version() else "max-age=300"
    headers = {"Cache-Control": f"private, {lifetime}"}
    return Response(_files()[name], media_type=_TYPES[Path(name).suffix], headers=headers)
