"""The REST API for people and their programs, behind Airflow's login."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request

from airflow_timeliness.common.addresses import URL_PREFIX, airflow_path
from airflow_timeliness.web.rest import alerts, coverage, deliveries, incidents, reports, rules, skips, sources

DESCRIPTION = (
    "Log in as for Airflow's own API. Reading needs the permission to read Assets, and changing needs the permission "
    "to edit Variables. A source's name goes in the query, as it may hold a slash. An error is a sentence in `detail`."
)

router = APIRouter(prefix="/api/v1", generate_unique_id_function=lambda route: route.name)
for part in (sources, deliveries, rules, skips, alerts, incidents, coverage, reports):
    router.include_router(part.router)


@router.get("/openapi.json", include_in_schema=False)
def describe(request: Request) -> dict[str, Any]:
    return {**request.app.openapi(), "servers": [{"url": airflow_path() + URL_PREFIX}]}
