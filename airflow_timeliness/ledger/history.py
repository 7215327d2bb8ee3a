"""A source's deliveries."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel
from sqlalchemy import select

from airflow_timeliness.ledger import tables
from airflow_timeliness.ledger.source import source_id
from airflow_timeliness.ledger.store import Transaction, reads
from airflow_timeliness.schedule.terms import Status


class Delivery(BaseModel):
    id: int
    delivered_at: datetime
    status: Status
    expected_at: datetime | None
    deadline: datetime | None
    next_expected_at: datetime | None
    next_margin: timedelta | None
    next_deadline: datetime | None
    reason: str
    rows: int | None
    imported: bool
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    run_type: str | None
    checks: list[dict[str, Any]] | None


@reads
def list_deliveries(
    tx: Transaction, name: str, *, as_of: datetime | None = None, limit: int | None = None, offset: int = 0
) -> list[Delivery]:
    """Newest first. With ``as_of``, those that were known then."""
    delivery = tables.delivery.c
    query = select(tables.delivery).where(delivery.source_id == source_id(tx, name))
    if as_of is not None:
        query = query.where(delivery.delivered_at <= as_of, delivery.recorded_at <= as_of)
    query = query.order_by(delivery.delivered_at.desc(), delivery.id.desc()).limit(limit).offset(offset)
    return [
        Delivery(
            **row._mapping,
            rows=row.row_count,
            next_margin=row.next_deadline and row.next_deadline - row.next_expected_at,
        )
        for row in tx.db.execute(query)
    ]
