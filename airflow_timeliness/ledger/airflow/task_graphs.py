"""The tasks of a DAG, from the form in which Airflow stores its structure."""

from __future__ import annotations

import json
import zlib
from typing import Any, cast
from uuid import UUID

from airflow.models.dag_version import DagVersion
from airflow.models.serialized_dag import SerializedDagModel
from sqlalchemy import Connection, Table, select

_version = cast(Table, DagVersion.__table__).c
_serialized = cast(Table, SerializedDagModel.__table__).c

Tasks = dict[str, dict[str, Any]]


def tasks_of(db: Connection, dag_id: str, version_id: UUID | None = None) -> Tasks:
    """By id, in that version of the DAG or else in its latest. Empty if Airflow has neither."""
    query = select(_serialized.data, _serialized.data_compressed).where(_serialized.dag_version_id == _version.id)
    query = query.where(_version.dag_id == dag_id).order_by(_version.version_number.desc()).limit(1)
    row = db.execute(query.where(_version.id == version_id)).first() if version_id else None
    row = row or db.execute(query).first()
    if row is None:
        return {}
    data = json.loads(zlib.decompress(row.data_compressed)) if row.data_compressed else row.data
    return {task["__var"]["task_id"]: task["__var"] for task in data["dag"]["tasks"]}


def leaves(tasks: Tasks) -> set[str]:
    """The tasks by which Airflow calls a run green. It looks past a teardown, unless that can fail the run."""
    counted = {id_ for id_, task in tasks.items() if not task.get("is_teardown") or task.get("on_failure_fail_dagrun")}
    return {id_ for id_ in counted if counted.isdisjoint(tasks[id_].get("downstream_task_ids") or ())}
