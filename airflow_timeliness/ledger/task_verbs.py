"""The verbs that tasks may call, by the name of their route."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from airflow_timeliness.ledger.alerts.outbox import lease
from airflow_timeliness.ledger.alerts.settle import settle
from airflow_timeliness.ledger.db.transactions import Ledger
from airflow_timeliness.ledger.deliveries.record import record
from airflow_timeliness.ledger.deliveries.wait import awaited
from airflow_timeliness.ledger.sweep import sweep

TASK_VERBS: dict[str, Callable[[Ledger, Any], BaseModel]] = {
    "record": record,
    "await": awaited,
    "sweep": sweep,
    "lease": lease,
    "settle": settle,
}
