"""Past deliveries from Airflow's own records of tasks and assets. Its tables are not a public interface."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from typing import cast

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskinstancehistory import TaskInstanceHistory
from sqlalchemy import Connection, Table, select

from airflow_timeliness.common.text import did_you_mean, quoted
from airflow_timeliness.common.times import in_utc
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, reads
from airflow_timeliness.ledger.deliveries.assets import event_digest
from airflow_timeliness.ledger.errors import LedgerError, NotFound
from airflow_timeliness.ledger.transfer.past_deliveries import MOST_DELIVERIES, PastDelivery, TooMany
from airflow_timeliness.schedule.terms import Run

_dag = cast(Table, DagModel.__table__).c
_dag_run = cast(Table, DagRun.__table__).c
_latest_try = cast(Table, TaskInstance.__table__).c
_earlier_try = cast(Table, TaskInstanceHistory.__table__).c
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@reads
def task_deliveries(tx: Transaction, dag_id: str, task_id: str, map_index: str | None = None) -> list[PastDelivery]:
    """The end of each successful try, also of runs that were cleared since.

    ``map_index`` picks one instance of a mapped task, by its number or its ``map_index_template`` name. Without it, a
    mapped task delivers once per run, with the last instance to succeed.
    """
    runs = _runs(tx.db, dag_id)
    last_ended: dict[tuple[str, int], AnyRow] = {}
    for row in _successful_tries(tx.db, dag_id, task_id, map_index):
        # An instance that needed more tries than the others is still part of the same delivery.
        key = row.run_id, 0 if row.map_index >= 0 and map_index is None else row.try_number
        if key not in last_ended or row.end_date > last_ended[key].end_date:
            last_ended[key] = row
    if not last_ended:
        raise _no_success(tx.db, dag_id, task_id, map_index)
    return [
        PastDelivery(in_utc(row.end_date), runs.get(row.run_id), dag_id, row.run_id, task_id, row.map_index)
        for row in last_ended.values()
    ]


@reads
def asset_deliveries(tx: Transaction, asset: str) -> list[PastDelivery]:
    """Each event of the asset with that name or URI."""
    ids = airflow_tables.asset_ids(tx.db, [asset]).get(asset)
    if not ids:
        raise NotFound(f"Airflow has no asset with the name or URI {quoted(asset)}. See `airflow assets list`.")
    events = list(islice(airflow_tables.asset_events(tx.db, ids, _EPOCH, tx.now()), MOST_DELIVERIES + 1))
    if not events:
        raise LedgerError(f"The asset {quoted(asset)} has no events.")
    if len(events) > MOST_DELIVERIES:
        raise TooMany
    runs_of = cache(partial(_runs, tx.db))
    return [
        PastDelivery(
            in_utc(event.timestamp),
            runs_of(event.dag_id).get(event.run_id) if event.run_id else None,
            event.dag_id,
            event.run_id,
            event.task_id,
            event.map_index,
            event_digest(event),
        )
        for event in events
    ]


def _successful_tries(db: Connection, dag_id: str, task_id: str, map_index: str | None) -> Iterator[AnyRow]:
    for tries in (_earlier_try, _latest_try):
        query = select(tries.run_id, tries.map_index, tries.try_number, tries.end_date).where(
            tries.dag_id == dag_id,
            tries.task_id == task_id,
            tries.state == "success",
            tries.end_date.is_not(None),
            # A task that someone marked as a success before it ever ran has had no try.
            tries.try_number > 0,
        )
        if map_index is not None:
            is_number = map_index.isdecimal() and int(map_index) < 2**31
            query = query.where(
                tries.map_index == int(map_index) if is_number else tries.rendered_map_index == map_index
            )
        rows = db.execute(query.limit(MOST_DELIVERIES + 1)).all()
        if len(rows) > MOST_DELIVERIES:
            raise TooMany
        yield from rows


def _runs(db: Connection, dag_id: str) -> dict[str, Run]:
    """``find_run`` for all of a DAG's runs at once."""
    rows = db.execute(select(_dag_run.run_id, _dag_run.run_type, _dag_run.run_after).where(_dag_run.dag_id == dag_id))
    runs = [(run_id, str(run_type), in_utc(run_after)) for run_id, run_type, run_after in rows]
    scheduled = sorted(run_after for _, run_type, run_after in runs if run_type == "scheduled")
    to_come = db.scalar(select(_dag.next_dagrun_create_after).where(_dag.dag_id == dag_id))
    following = [*scheduled, to_come and in_utc(to_come)]
    return {run_id: Run(run_type, at, following[bisect_right(scheduled, at)]) for run_id, run_type, at in runs}


def _no_success(db: Connection, dag_id: str, task_id: str, map_index: str | None) -> LedgerError:
    dags = db.scalars(select(_dag.dag_id)).all()
    tasks = sorted(db.scalars(select(_latest_try.task_id).where(_latest_try.dag_id == dag_id).distinct()))
    if not tasks and dag_id not in dags:
        return NotFound(f"Airflow has no DAG {quoted(dag_id)}.{did_you_mean(dag_id[:250], dags)}")
    if not tasks:
        return LedgerError(f"Airflow has no record of a run of the DAG {quoted(dag_id)}.")
    if task_id not in tasks:
        hint = did_you_mean(task_id[:250], tasks) or f" Its tasks include {', '.join(tasks[:20])}."
        return NotFound(f"No run of the DAG {quoted(dag_id)} has a task {quoted(task_id)}.{hint}")
    instance = "" if map_index is None else f" with the map index {quoted(map_index)}"
    return LedgerError(f"Airflow has no record of a successful try of {quoted(task_id)}{instance}.")
