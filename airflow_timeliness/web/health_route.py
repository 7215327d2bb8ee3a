"""The one route that needs no login, for an uptime check from outside Airflow."""

from __future__ import annotations

from fastapi import APIRouter, Response

from airflow_timeliness.ledger.views.health import Health, health
from airflow_timeliness.web.access import WholeLedger

router = APIRouter()


@router.head("/health", include_in_schema=False)
@router.get("/health", responses={503: {"model": Health}})
def get_health(ledger: WholeLedger, response: Response) -> Health:
    """503 when the last sweep is over five minutes old, or alerts cannot be sent."""
    found = health(ledger)
    response.status_code = 200 if found.healthy else 503
    return found
