"""Records a delivery that a task, a command or a request reports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from sqlalchemy import bindparam, select

from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.deliveries.assets import record_events
from airflow_timeliness.ledger.deliveries.judge import deliver, request_digest
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.problems import Problem, problem_text
from airflow_timeliness.ledger.sources.rulebook import follow_variable, release_held_rule
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.protocol import Receipt, Record
from airflow_timeliness.schedule.terms import Arrival, Status

_REPEATED = select(tables.delivery).where(
    tables.delivery.c.source_id == bindparam("source_id"), tables.delivery.c.request_digest == bindparam("digest")
)


@writes
def record(tx: Transaction, request: Record) -> Receipt:
    """A request that is sent again gets the same receipt. A broken rule costs no delivery: the receipt tells of it."""
    task = request.task
    digest = request_digest(*task.model_dump().values()) if task else request_digest(request.request_id or uuid4())
    run = airflow_tables.find_run(tx.db, task.dag_id, task.run_id) if task else None
    with locked(tx, request.source, create=True) as source:
        follow_variable(source)
        row: Mapping[Any, Any] | None
        row = tx.db.execute(_REPEATED, {"source_id": source.id, "digest": digest}).mappings().first()
        earlier = _same_data(source, request) if row is None else None
        row = row or earlier
        if row is None:
            record_events(source)
            facts = task.model_dump(include={"dag_id", "run_id", "task_id", "map_index"}) if task else {}
            facts |= {"request_digest": digest, "row_count": request.rows, "checks": request.checks or None}
            row = deliver(source, Arrival(source.now, run), data_version=request.data_version, **facts)
            release_held_rule(source)
        rule_error = problem_text(source, Problem.INVALID_RULE)
        about = {"source": source.name, "rule_error": rule_error, "unchanged": earlier is not None}
        return Receipt.model_validate({**row, **about})


def _same_data(source: LockedSource, request: Record) -> Mapping[Any, Any] | None:
    """The task's last judged delivery, if it saw the version of the data that the request has."""
    if request.data_version is None or request.task is None:
        return None
    delivery = tables.delivery.c
    query = select(tables.delivery).where(
        delivery.source_id == source.id,
        delivery.dag_id == request.task.dag_id,
        delivery.task_id == request.task.task_id,
        delivery.map_index == request.task.map_index,
        delivery.status != Status.NOT_TRACKED.value,
    )
    last = source.tx.db.execute(query.order_by(delivery.delivered_at.desc(), delivery.id.desc()).limit(1)).first()
    return last._mapping if last and last.data_version == request.data_version else None
