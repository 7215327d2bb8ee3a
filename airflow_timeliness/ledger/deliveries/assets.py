"""Turns the events of Airflow assets into deliveries: each once, at its own time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from sqlalchemy import func, select

from airflow_timeliness.common.times import in_utc
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, batches, reads, writes
from airflow_timeliness.ledger.deliveries.judge import deliver, request_digest
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.problems import Problem, clear_problem, report_problem
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.rules.models import CalendarRule
from airflow_timeliness.schedule.state import SourceState
from airflow_timeliness.schedule.terms import Arrival

# An event can commit well after the time it carries, so each read goes back over the end of the one before.
_OVERLAP = timedelta(minutes=10)
# An event may come between the saving of a rule and the sweep that first sees it.
_GRACE = timedelta(minutes=2)
# A rule may be deployed a little before the DAG that defines its asset.
_TIME_TO_APPEAR = timedelta(minutes=30)


@reads
def sources_with_new_events(tx: Transaction, now: datetime) -> list[str]:
    source = tables.source.c
    query = select(source.id, source.name, source.asset, source.asset_since).where(source.asset_since.is_not(None))
    sources = tx.db.execute(query).mappings().all()
    unrecorded = _unrecorded_events(tx, sources, now)
    return [source["name"] for source in sources if source["id"] in unrecorded]


@writes
def record_events_of(tx: Transaction, name: str) -> None:
    with locked(tx, name) as source:
        record_events(source)


def follow_asset(source: LockedSource) -> None:
    """Start on the asset that the source's rule has come to name, or stop."""
    asset = source.state.rule.asset
    if asset:
        source.ensure_deadline()
    earlier = events_before_following(source.tx, source.state, source.now)
    since = min([source.now - _GRACE, *(event.timestamp - timedelta.resolution for event in earlier)])
    source.columns |= {"asset": asset, "asset_since": since if asset else None}
    record_events(source, from_the_start=True)


def events_before_following(tx: Transaction, state: SourceState, now: datetime) -> list[AnyRow]:
    """Today's event may have come before a calendar rule named its asset, and then today's deadline is met."""
    rule = state.rule
    if not (rule.asset and isinstance(rule, CalendarRule) and state.due):
        return []
    since = max(filter(None, [rule.calendar().before(state.due.expected_at), state.last_delivered_at]))
    ids = airflow_tables.asset_ids(tx.db, [rule.asset]).get(rule.asset, [])
    events = sorted(airflow_tables.asset_events(tx.db, ids, since, now), key=attrgetter("timestamp"))
    return events[-state.schedule.lookback :]


def arrival_of(tx: Transaction, event: AnyRow) -> Arrival:
    run = airflow_tables.find_run(tx.db, event.dag_id, event.run_id) if event.run_id else None
    return Arrival(in_utc(event.timestamp), run)


@reads
def sources_left_unwatched(tx: Transaction, now: datetime) -> list[str]:
    """Learned sources that wait for a first delivery from an asset that does not exist, and have not been reported."""
    source = tables.source.c
    waiting = (source.deadline.is_(None), source.rule_error.is_(None), source.asset_since < now - _TIME_TO_APPEAR)
    query = select(source.name, source.asset).join(tables.rule, tables.rule.c.id == source.rule_id)
    rows = tx.db.execute(query.where(*waiting, tables.rule.c.enabled)).all()
    known = airflow_tables.asset_ids(tx.db, {row.asset for row in rows})
    return [row.name for row in rows if row.asset not in known]


@writes
def report_unknown_asset(tx: Transaction, name: str) -> None:
    with locked(tx, name) as source:
        asset = source.columns["asset"]
        text = f"asset: Airflow knows no asset {asset!r}, so nothing is watched. Check its name."
        report_problem(source, Problem.UNKNOWN_NAME, text, about=asset)


def record_events(source: LockedSource, *, from_the_start: bool = False) -> None:
    """Call it before anything else is judged, so that the source's deliveries are judged in their order."""
    if not source.columns["asset"]:
        return
    unrecorded = _unrecorded_events(source.tx, [source.columns], source.now, from_the_start=from_the_start)
    if unrecorded and source.columns["rule_error"]:
        clear_problem(source, Problem.UNKNOWN_NAME)
    for event in unrecorded.get(source.id, []):
        task = {name: getattr(event, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
        deliver(source, arrival_of(source.tx, event), request_digest=event_digest(event), **task)


def event_digest(event: AnyRow) -> str:
    # The time is part of it because ids start again in another Airflow, to which a history may be imported.
    return request_digest("asset event", event.id, in_utc(event.timestamp).isoformat())


def _unrecorded_events(
    tx: Transaction, sources: Sequence[Mapping[Any, Any]], now: datetime, *, from_the_start: bool = False
) -> dict[int, list[AnyRow]]:
    """By source id, oldest first."""
    if not sources:
        return {}
    read_from = max(min(source["asset_since"] for source in sources), now - tx.ledger.retention)
    if not from_the_start and (last_read := tx.db.scalar(select(func.max(tables.monitor.c.assets_read_at)))):
        read_from = max(read_from, last_read - _OVERLAP)

    asset_ids = airflow_tables.asset_ids(tx.db, {source["asset"] for source in sources})
    followers = defaultdict(list)
    for source in sources:
        for asset_id in asset_ids.get(source["asset"], []):
            followers[asset_id].append(source)
    events = {
        (source["id"], event_digest(event)): event
        for event in airflow_tables.asset_events(tx.db, list(followers), read_from, now)
        for source in followers[event.asset_id]
        if event.timestamp > source["asset_since"]
    }

    delivery = tables.delivery.c
    recorded = select(delivery.source_id, delivery.request_digest).where(delivery.delivered_at > read_from)
    for batch in batches(list({source_id for source_id, _ in events})):
        for source_id, digest in tx.db.execute(recorded.where(delivery.source_id.in_(batch))):
            events.pop((source_id, digest), None)

    by_source = defaultdict(list)
    for (source_id, _), event in sorted(events.items(), key=lambda item: (item[1].timestamp, item[1].id)):
        by_source[source_id].append(event)
    return dict(by_source)
