"""Whether silence can be trusted: is the monitor running, and do its messages go out?"""

from __future__ import annotations

from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import distinct, func, select

from airflow_timeliness.common.durations import duration_text
from airflow_timeliness.common.text import counted
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads

STALE_AFTER = timedelta(minutes=5)


class Health(BaseModel):
    """It names no source and no channel, because anyone may ask for it."""

    healthy: bool
    last_sweep_at: datetime | None
    unsent_alerts: int
    """Those whose sending has failed, or that have waited for over five minutes."""
    problems: list[str]


@reads
def health(tx: Transaction) -> Health:
    now = tx.now()
    last_sweep_at = tx.db.scalar(select(func.max(tables.monitor.c.swept_at)))
    message = tables.message.c
    stuck = message.error.is_not(None) | (message.send_after < now - STALE_AFTER)
    unsent = tx.db.scalar(select(func.count(distinct(message.alert_id))).where(message.sent_at.is_(None), stuck)) or 0

    problems = []
    if last_sweep_at is None:
        problems.append("The monitor has never run, so no alerts are raised. Add a DAG file with dag = monitor_dag().")
    elif now - last_sweep_at > STALE_AFTER:
        problems.append(f"The monitor last ran {duration_text(now - last_sweep_at)} ago, so no alerts are raised.")
    if unsent:
        problems.append(f"{counted(unsent, 'alert')} could not be sent.")
    return Health(healthy=not problems, last_sweep_at=last_sweep_at, unsent_alerts=unsent, problems=problems)
