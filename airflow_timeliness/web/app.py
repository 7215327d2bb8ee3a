"""Assembles the application that the API server mounts."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI

from airflow_timeliness.web import health_route, pages, rest, static_files, task_routes
from airflow_timeliness.web.access import VIEWERS_ONLY
from airflow_timeliness.web.body_limit import BodyLimit
from airflow_timeliness.web.cross_site import refuse_other_sites
from airflow_timeliness.web.errors import add_error_handlers
from airflow_timeliness.web.start_up import StartUp


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.start_up.begin()
    yield
    app.state.start_up.stop()


def create_app() -> FastAPI:
    # Airflow does not protect a plugin's routes, so FastAPI's own open ones are off.
    app = FastAPI(
        title="Timeliness for Apache Airflow",
        version="1",
        description=rest.DESCRIPTION,
        lifespan=_lifespan,
        openapi_url=None,
        dependencies=[Depends(refuse_other_sites)],
    )
    app.state.start_up = StartUp()
    app.add_middleware(BodyLimit)
    add_error_handlers(app)
    app.include_router(health_route.router)
    app.include_router(task_routes.router)
    app.include_router(static_files.router, dependencies=[Depends(get_user)], include_in_schema=False)
    app.include_router(rest.router, dependencies=[VIEWERS_ONLY])
    app.include_router(pages.router, dependencies=[VIEWERS_ONLY], include_in_schema=False)
    return app
