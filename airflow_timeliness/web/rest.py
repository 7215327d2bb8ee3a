"""The REST API for people and their programs, behind Airflow's login."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from airflow_timeliness import wire
from airflow_timeliness.ledger import recording
from airflow_timeliness.web.access import Editor, TheLedger

router = APIRouter(prefix="/api/v1")


class NewDelivery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: wire.SourceName
    rows: wire.RowCount | None = Field(default=None, description="Zero rows is no delivery, and is refused.")
    request_id: wire.Identifier | None = Field(default=None, description="Makes a request sent twice count once.")


@router.post("/deliveries")
def record_delivery(ledger: TheLedger, _: Editor, delivery: NewDelivery) -> wire.Receipt:
    """Record a delivery, at the server's time."""
    return recording.record(ledger, wire.Record(**delivery.model_dump()))
