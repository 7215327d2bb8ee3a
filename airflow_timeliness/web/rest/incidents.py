"""Incidents: the outages and warnings that have one root."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel

from airflow_timeliness.ledger.views import incidents
from airflow_timeliness.ledger.views.incidents import Incident, ListedIncident
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.parameters import PAGE_SIZE, Before, Id, Limit

router = APIRouter(tags=["Incidents"])


class Incidents(BaseModel):
    incidents: list[ListedIncident]


@router.get("/incidents")
def list_incidents(
    ledger: TheLedger, open: bool | None = None, limit: Limit = PAGE_SIZE, before: Before = None
) -> Incidents:
    """Newest first."""
    return Incidents(incidents=incidents.list_incidents(ledger, is_open=open, before=before, limit=limit))


@router.get("/incidents/{incident_id}")
def get_incident(ledger: TheLedger, incident_id: Id) -> Incident:
    """With its sources."""
    return incidents.get_incident(ledger, incident_id)
