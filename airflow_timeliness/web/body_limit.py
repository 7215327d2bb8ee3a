"""Refuses a request whose body is too large, before it is read or as soon as that shows."""

from __future__ import annotations

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from airflow_timeliness.protocol import TASK_ROUTES

# The longest rule, with every character percent-encoded in a form.
MAX_BODY_BYTES = 512 * 1024
# A thousand delay-count results with their largest gaps.
MAX_RECORD_BYTES = 16 * 1024 * 1024


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = MAX_RECORD_BYTES if scope["path"].endswith(f"{TASK_ROUTES}/record") else MAX_BODY_BYTES
        too_large = f"The request's body is larger than the limit of {limit:,} bytes."
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            await JSONResponse({"detail": too_large}, 413)(scope, receive, send)
            return

        received = 0

        async def receive_within_limit() -> Message:
            """A chunked body does not say how long it is."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        await self._app(scope, receive_within_limit, send)
