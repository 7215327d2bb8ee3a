"""When a DAG runs, from the form in which Airflow stores it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection

from airflow_timeliness.common.times import zone_name
from airflow_timeliness.ledger.airflow.task_graphs import latest_dag


class Zone(NamedTuple):
    """Its fields are columns of a discovery."""

    timezone: str | None = None
    """None for UTC, and for any other clock that never changes."""
    dag_digest: str | None = None
    """Of the version from which it was read."""


def zone_of(db: Connection, dag_ids: Collection[str]) -> Zone:
    """The zone by whose clocks a DAG runs. Of several that make one asset, the first by id."""
    if not dag_ids or (latest := latest_dag(db, min(dag_ids))) is None:
        return Zone()
    dag, digest = latest
    try:
        name = zone_name(_stored_zone(dag))
    except ValueError:  # A fixed offset.
        name = "UTC"
    return Zone(None if name == "UTC" else name, digest)


def _stored_zone(dag: Mapping[str, Any]) -> object:
    timetable = dag.get("timetable", {}).get("__var", {})
    # A schedule by both assets and time holds the timetable for the latter.
    if isinstance(inner := timetable.get("timetable"), Mapping):
        timetable = inner.get("__var", {})
    # Runs at a fixed distance take no notice of daylight saving.
    return "UTC" if "delta" in timetable else timetable.get("timezone", dag.get("timezone"))
