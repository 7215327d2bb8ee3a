"""The DAGs and assets that Airflow has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from airflow.models.asset import DagScheduleAssetReference, TaskOutletAssetReference
from airflow.models.dag import DagTag
from sqlalchemy import Connection, Select, Table, Text, exists, func, literal_column, or_, select

from airflow_timeliness.common.text import digest
from airflow_timeliness.ledger.airflow import assets, runs
from airflow_timeliness.ledger.db.transactions import AnyRow, batches
from airflow_timeliness.rules.targets import AssetTarget, DagTarget

_dag, _asset, _event = runs.dag.c, assets.asset.c, assets.event.c
_tag = cast(Table, DagTag.__table__).c
_outlet = cast(Table, TaskOutletAssetReference.__table__).c
_trigger = cast(Table, DagScheduleAssetReference.__table__).c

_NO_SCHEDULE = ("NullTimetable", "OnceTimetable", "PartitionedAtRuntime")
_TRIGGERED_BY_ASSETS = ("AssetTriggeredTimetable", "PartitionedAssetTimetable")
_DEFAULT_OWNER = "airflow"

_DAGS = select(_dag.dag_id, _dag.owners, _dag.timetable_type, _dag.is_stale)
_DAGS_WITH_PAUSE = _DAGS.add_columns(_dag.is_paused)
_TAGS = select(_tag.dag_id, _tag.name)
_THIRD_EVENT = select(_event.timestamp).where(_event.asset_id == _asset.id).limit(1).offset(2).scalar_subquery()
_HAS_THREE_EVENTS = _THIRD_EVENT.is_not(None)
# What an alias makes for one file is declared by no DAG, and has an event or two.
_IS_LASTING = or_(*(exists().where(use.asset_id == _asset.id) for use in (_outlet, _trigger)), _HAS_THREE_EVENTS)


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
    return {row.dag_id: _dag_of(row, sorted(tags[row.dag_id])) for row in db.execute(_DAGS_WITH_PAUSE)}


def producers(db: Connection, target: AssetTarget | DagTarget) -> list[Dag]:
    """The DAG itself, or those that have an asset of that name as an outlet. Without their tags."""
    if isinstance(target, DagTarget):
        which = _dag.dag_id == target.dag_id
    else:
        which = _dag.dag_id.in_(
            select(_outlet.dag_id).where(_outlet.asset_id == _asset.id, _asset.name == target.asset)
        )
    return [_dag_of(row, []) for row in db.execute(_DAGS_WITH_PAUSE.where(which))]


def _dag_of(row: AnyRow, tags: list[str]) -> Dag:
    has_schedule, is_triggered = row.timetable_type not in _NO_SCHEDULE, row.timetable_type in _TRIGGERED_BY_ASSETS
    return Dag(row.dag_id, _owner(row.owners), tags, has_schedule, is_triggered, bool(row.is_paused), row.is_stale)


def _owner(owners: str | None) -> str | None:
    """A DAG's owners are those of its tasks, in no fixed order."""
    names = {" ".join(name.split()) for name in (owners or "").split(",")} - {"", _DEFAULT_OWNER}
    return ", ".join(sorted(names))[:200].strip() or None


def all_assets(db: Connection) -> dict[str, Asset]:
    dag_ids = defaultdict(set)
    for asset_id, dag_id in db.execute(select(_outlet.asset_id, _outlet.dag_id)):
        dag_ids[asset_id].add(dag_id)
    found: dict[str, Asset] = {}
    for id_, name, three in db.execute(select(_asset.id, _asset.name, _HAS_THREE_EVENTS).where(_IS_LASTING)):
        other = found.get(name) or Asset(name, set(), set(), False)
        found[name] = Asset(name, other.ids | {id_}, other.producers | dag_ids[id_], other.has_three_events or three)
    return found


def has_asset(db: Connection, name: str) -> bool:
    """Whether ``all_assets`` has it."""
    found = assets.find_assets(db, [name]).get(name, assets.Found())
    return name in db.scalars(select(_asset.name).where(_asset.id.in_(found.asset_ids), _IS_LASTING)).all()


def tags_of(db: Connection, dag_id: str) -> list[str]:
    return sorted(tag for _, tag in db.execute(_TAGS.where(_tag.dag_id == dag_id)))


def outlets_of(dag_id: str) -> Select[Any]:
    return select(_asset.name).where(_outlet.asset_id == _asset.id, _outlet.dag_id == dag_id)


def names_with_three_events(db: Connection, asset_ids: Collection[int]) -> set[str]:
    query = select(_asset.name).where(_HAS_THREE_EVENTS)
    return {name for ids in batches(list(asset_ids)) for name in db.scalars(query.where(_asset.id.in_(ids)))}


def dags_checksum(db: Connection) -> str:
    """Changes when a DAG comes or goes, or its tags, owners or kind of schedule do."""
    if db.dialect.name == "postgresql":
        return repr(db.execute(_hashed_in_postgres()).one())
    return digest(repr([sorted(map(repr, db.execute(query))) for query in (_DAGS, _TAGS)]))


@cache
def _hashed_in_postgres() -> Select[*tuple[Any, ...]]:
    hashes = func.sum(func.hashtextextended(literal_column("listed").cast(Text), 0))
    return select(*(select(hashes).select_from(rows.subquery("listed")).scalar_subquery() for rows in (_DAGS, _TAGS)))
