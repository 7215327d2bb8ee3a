"""Which monitors run, and which channels they have."""

from __future__ import annotations

from datetime import datetime

from sqlalchemy import select

from airflow_timeliness.ledger.alerts import outbox
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.views.health import STALE_AFTER
from airflow_timeliness.protocol import Sweep

_monitor = tables.monitor.c


@writes
def note_sweep(tx: Transaction, request: Sweep, now: datetime, backend_cursor: int, *, complete: bool) -> None:
    this = _monitor.dag_id == request.monitor
    last = tx.db.execute(select(_monitor.swept_at, _monitor.sweeping_since).where(this)).first()
    since = last.sweeping_since if last and now - last.swept_at <= STALE_AFTER else now
    values = {"channels": request.channels, "swept_at": now, "sweeping_since": since, "backend_cursor": backend_cursor}
    values |= {"assets_read_at": now} if complete else {}
    if not tx.db.execute(tables.monitor.update().where(this).values(values)).rowcount:
        tx.insert_first(tables.monitor, dag_id=request.monitor, **values)
    # After an outage of the scheduler every monitor looks stopped. The first one back must not take the others' alerts.
    if now - since > STALE_AFTER:
        tx.db.execute(tables.monitor.delete().where(_monitor.swept_at < now - STALE_AFTER))
    outbox.settle_if_there_are_no_channels(tx)
