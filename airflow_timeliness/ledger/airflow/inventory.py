"""The DAGs and assets that Airflow has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from airflow.models.asset import DagScheduleAssetReference, TaskOutletAssetReference
from airflow.models.dag import DagTag
from sqlalchemy import Connection, Select, Table, Text, func, literal_column, select

from airflow_timeliness.ledger.airflow import assets, runs
from airflow_timeliness.ledger.airflow.variables import digest
from airflow_timeliness.ledger.db.transactions import batches

_dag, _asset, _event = runs.dag.c, assets.asset.c, assets.event.c
_tag = cast(Table, DagTag.__table__).c
_outlet = cast(Table, TaskOutletAssetReference.__table__).c
_trigger = cast(Table, DagScheduleAssetReference.__table__).c

_NO_SCHEDULE = ("NullTimetable", "OnceTimetable", "PartitionedAtRuntime")
_TRIGGERED_BY_ASSETS = ("AssetTriggeredTimetable", "PartitionedAssetTimetable")
_DEFAULT_OWNER = "airflow"

_DAGS = select(_dag.dag_id, _dag.owners, _dag.timetable_type, _dag.is_stale)
_TAGS = select(_tag.dag_id, _tag.name)
_THIRD_EVENT = select(_event.timestamp).where(_event.asset_id == _asset.id).limit(1).offset(2).scalar_subquery()


@dataclass(frozen=True)
class Dag:
    dag_id: str
    owner: str | None
    tags: list[str]
    has_schedule: bool
    is_triggered_by_assets: bool
    is_paused: bool
    is_stale: bool
    """Removed, or failing to parse."""


@dataclass(frozen=True)
class Asset:
    """All that share a name."""

    name: str
    ids: set[int]
    producers: set[str]
    """The DAGs that have it as an outlet."""
    has_three_events: bool


def all_dags(db: Connection) -> dict[str, Dag]:
    tags = defaultdict(list)
    for dag_id, tag in db.execute(_TAGS):
        tags[dag_id].append(tag)
    return {
        id_: Dag(id_, _owner(owners), sorted(tags[id_]), kind not in _NO_SCHEDULE, kind in _TRIGGERED_BY_ASSETS, *flags)
        for id_, owners, kind, *flags in db.execute(
            select(_dag.dag_id, _dag.owners, _dag.timetable_type, _dag.is_paused, _dag.is_stale)
        )
    }


def _owner(owners: str | None) -> str | None:
    """A DAG's owners are those of its tasks, in no fixed order."""
    names = {" ".join(name.split()) for name in (owners or "").split(",")} - {"", _DEFAULT_OWNER}
    return ", ".join(sorted(names))[:200].strip() or None


def all_assets(db: Connection) -> dict[str, Asset]:
    """Without those that an alias made for one file: no DAG declares them, and they have an event or two."""
    producers = defaultdict(set)
    for asset_id, dag_id in db.execute(select(_outlet.asset_id, _outlet.dag_id)):
        producers[asset_id].add(dag_id)
    is_declared = _asset.id.in_(select(_outlet.asset_id)) | _asset.id.in_(select(_trigger.asset_id))
    has_three = _THIRD_EVENT.is_not(None)
    found: dict[str, Asset] = {}
    for id_, name, three in db.execute(select(_asset.id, _asset.name, has_three).where(is_declared | has_three)):
        other = found.get(name) or Asset(name, set(), set(), False)
        found[name] = Asset(name, other.ids | {id_}, other.producers | producers[id_], other.has_three_events or three)
    return found


def names_with_three_events(db: Connection, asset_ids: Collection[int]) -> set[str]:
    query = select(_asset.name).where(_THIRD_EVENT.is_not(None))
    return {name for ids in batches(list(asset_ids)) for name in db.scalars(query.where(_asset.id.in_(ids)))}


def dags_checksum(db: Connection) -> str:
    """Changes when a DAG comes or goes, or its tags, owners or kind of schedule do."""
    if db.dialect.name == "postgresql":
        return repr(db.execute(select(_sum_of_hashes(_DAGS), _sum_of_hashes(_TAGS))).one())
    return digest(repr([sorted(map(repr, db.execute(query))) for query in (_DAGS, _TAGS)]))


def _sum_of_hashes(query: Select[*tuple[Any, ...]]) -> Any:
    whole_row = literal_column("listed").cast(Text)
    return select(func.sum(func.hashtextextended(whole_row, 0))).select_from(query.subquery("listed")).scalar_subquery()
