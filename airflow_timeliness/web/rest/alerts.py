"""Alerts, and how their sending went."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel

from airflow_timeliness.ledger.alerts import listing
from airflow_timeliness.ledger.alerts.listing import Alert
from airflow_timeliness.web.access import EditorRights, TheLedger
from airflow_timeliness.web.parameters import PAGE_SIZE, Before, Id, Limit, Text, When, moment

router = APIRouter(tags=["Alerts"])


class Alerts(BaseModel):
    alerts: list[Alert]


@router.get("/alerts")
def list_alerts(
    ledger: TheLedger,
    source: Text = None,
    open: bool | None = None,
    as_of: When = None,
    limit: Limit = PAGE_SIZE,
    before: Before = None,
) -> Alerts:
    """Newest first."""
    found = listing.list_alerts(ledger, source, is_open=open, as_of=moment(as_of), before=before, limit=limit)
    return Alerts(alerts=found)


@router.post("/alerts/{alert_id}/acknowledgement", status_code=204, response_model=None)
def acknowledge_alert(ledger: TheLedger, rights: EditorRights, alert_id: Id) -> None:
    """Keeps who and when, and stops the reminders of its outage. The first acknowledgement stands."""
    listing.acknowledge(ledger, alert_id, by=rights.require_for_alert(alert_id))
