"""Finds the newest file that matches a pattern, in any of Airflow's object stores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from airflow.sdk import ObjectStoragePath
from upath._stat import UPathStatResult


@dataclass(frozen=True, order=True)
class File:
    modified_at: datetime
    path: str
    size: int


def storage_path(path: object, conn_id: str | None, folder: str) -> ObjectStoragePath:
    """A URL, an ``ObjectStoragePath`` or a local path. A relative one starts in the folder."""
    if isinstance(path, ObjectStoragePath):
        return ObjectStoragePath(path, conn_id=conn_id)
    text = str(path).strip()
    if not text:
        raise ValueError("path is empty. Give one such as s3://inbox/orders_*.csv or /data/orders.csv.")
    return ObjectStoragePath(text if urlsplit(text).scheme else str(Path(folder, text)), conn_id=conn_id)


def newest_file(pattern: ObjectStoragePath) -> File | None:
    """Empty files are passed over. So are hidden ones, as in a shell: that is how an upload in progress is named."""
    return max(_files(pattern), default=None)


def _files(pattern: ObjectStoragePath) -> Iterator[File]:
    store = pattern.fs
    store.invalidate_cache()
    # The listing has each file's size and time. ObjectStoragePath.glob would drop them, and ask again file by file.
    for path, listed in store.glob(pattern.path, detail=True).items():
        facts = store.info(path) if listed.get("islink") and store.exists(path) else listed
        if facts["type"] == "directory" and path.rstrip("/") == pattern.path.rstrip("/"):
            raise ValueError(f"{pattern} is a folder. Name the files in it, as in {pattern / '*.csv'}.")
        is_hidden = PurePosixPath(path).name.startswith(".") and not pattern.name.startswith(".")
        if facts["type"] != "file" or not facts["size"] or is_hidden:
            continue
        if not (modified := UPathStatResult.from_info(facts).st_mtime):
            raise ValueError(f"The store does not say when {path} was written.")
        yield File(datetime.fromtimestamp(modified, UTC), path, facts["size"])
