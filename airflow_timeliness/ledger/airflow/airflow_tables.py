"""Reads and writes Airflow's own tables, which are not a public interface."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from typing import cast

from airflow.models.crypto import get_fernet
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from airflow.models.variable import Variable
from cryptography.fernet import InvalidToken
from sqlalchemy import Connection, Select, Table, bindparam, func, select

from airflow_timeliness.common.times import in_utc
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, batches
from airflow_timeliness.schedule.terms import Run

_dag = cast(Table, DagModel.__table__)
_dag_run = cast(Table, DagRun.__table__)
_log = cast(Table, Log.__table__)
_variable = cast(Table, Variable.__table__)


def variables_query(prefix: str) -> Select[str, str | None]:
    return select(_variable.c.key, _variable.c.val).where(_variable.c.key.startswith(prefix, autoescape=True))


def stored_variables(db: Connection, prefix: str) -> dict[str, str]:
    """Key and stored, possibly encrypted, value. MySQL and SQLite also give keys whose prefix differs in case."""
    return {key: value or "" for key, value in db.execute(variables_query(prefix)).all()}


_VARIABLE = select(_variable.c.key, _variable.c.val, _variable.c.is_encrypted).where(
    _variable.c.key == bindparam("key")
)


def variable_row(db: Connection, key: str, *, lock: bool = False) -> AnyRow | None:
    """MySQL compares keys loosely, so check the row's ``key``: it may differ in case or accents."""
    return db.execute(_VARIABLE.with_for_update() if lock else _VARIABLE, {"key": key}).first()


def variable_rows(db: Connection, keys: Sequence[str]) -> Iterator[AnyRow]:
    query = select(_variable.c.key, _variable.c.val, _variable.c.is_encrypted)
    for batch in batches(keys):
        yield from db.execute(query.where(_variable.c.key.in_(batch)))


def decrypted(row: AnyRow) -> str | None:
    """None if this process does not have the Fernet key."""
    if not row.is_encrypted or not row.val:
        return str(row.val or "")
    fernet = get_fernet()
    try:
        return fernet.decrypt(row.val.encode()).decode() if fernet.is_encrypted else None
    except InvalidToken:
        return None


def write_variable(tx: Transaction, key: str, text: str, *, exists: bool) -> None:
    fernet = get_fernet()
    values = {"val": fernet.encrypt(text.encode()).decode(), "is_encrypted": fernet.is_encrypted}
    if exists:
        tx.db.execute(_variable.update().where(_variable.c.key == key).values(values))
    else:
        tx.insert_first(_variable, key=key, **values)


def delete_variable(db: Connection, key: str) -> None:
    if (row := variable_row(db, key, lock=True)) and row.key == key:
        db.execute(_variable.delete().where(_variable.c.key == key))


_later_run = _dag_run.alias("later_run")
_RUN = (
    select(
        _dag_run.c.run_type,
        _dag_run.c.run_after,
        _dag.c.next_dagrun_create_after,
        select(func.min(_later_run.c.run_after))
        .where(
            _later_run.c.dag_id == _dag_run.c.dag_id,
            _later_run.c.run_type == "scheduled",
            _later_run.c.run_after > _dag_run.c.run_after,
        )
        .scalar_subquery(),
    )
    .outerjoin_from(_dag_run, _dag, _dag.c.dag_id == _dag_run.c.dag_id)
    .where(_dag_run.c.dag_id == bindparam("dag_id"), _dag_run.c.run_id == bindparam("run_id"))
)


def find_run(db: Connection, dag_id: str, run_id: str) -> Run | None:
    row = db.execute(_RUN, {"dag_id": dag_id, "run_id": run_id}).first()
    if row is None:
        return None
    run_type, run_after, next_to_create, next_created = row
    # For a slow or cleared run, the DAG's next run is not the one that followed this one.
    following = next_created or next_to_create
    return Run(str(run_type), in_utc(run_after), following and in_utc(following))


def paused_dags(db: Connection, dag_ids: Collection[str]) -> set[str]:
    return set(db.scalars(select(_dag.c.dag_id).where(_dag.c.dag_id.in_(dag_ids), _dag.c.is_paused)))


def audit(tx: Transaction, event: str, by: str, **facts: object) -> None:
    """Add a line to Airflow's audit log."""
    extra = json.dumps(facts, default=str, ensure_ascii=False)[:16_000]
    tx.insert(_log, dttm=tx.now(), event=f"timeliness_{event}", owner=by, owner_display_name=by, extra=extra)
