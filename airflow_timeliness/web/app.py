"""Assembles the application that the API server mounts."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from sqlalchemy.exc import SQLAlchemyError

from airflow_timeliness.ledger.task_token import ensure_token
from airflow_timeliness.web import health_route, rest, task_routes
from airflow_timeliness.web.errors import add_error_handlers

log = logging.getLogger(__name__)


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    try:
        ensure_token()
    except SQLAlchemyError:
        log.exception("Could not create the Connection for tasks. The first request from a task will try again.")
    yield


def create_app() -> FastAPI:
    # Airflow does not protect a plugin's routes, so FastAPI's own open ones are off.
    app = FastAPI(title="Timeliness", lifespan=_lifespan, openapi_url=None)
    add_error_handlers(app)
    for router in (health_route.router, task_routes.router, rest.router):
        app.include_router(router)
    return app
