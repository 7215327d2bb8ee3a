"""The verbs that tasks may call, by the name of their route."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from airflow_timeliness.ledger.awaiting import awaited
from airflow_timeliness.ledger.outbox import lease, settle
from airflow_timeliness.ledger.recording import record
from airflow_timeliness.ledger.store import Ledger
from airflow_timeliness.ledger.sweeping import sweep

TASK_VERBS: dict[str, Callable[[Ledger, Any], BaseModel]] = {
    "record": record,
    "await": awaited,
    "sweep": sweep,
    "lease": lease,
    "settle": settle,
}
