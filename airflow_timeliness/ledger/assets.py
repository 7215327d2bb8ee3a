"""Turns the events of Airflow assets into deliveries: each once, at its own time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select

from airflow_timeliness.ledger import airflow_tables, tables
from airflow_timeliness.ledger.delivering import deliver, request_digest
from airflow_timeliness.ledger.source import Source, locked
from airflow_timeliness.ledger.store import AnyRow, Transaction, batches, reads, writes
from airflow_timeliness.schedule.replay import in_utc
from airflow_timeliness.schedule.terms import Arrival

# An event can commit well after the time it carries, so each read goes back over the end of the one before.
_OVERLAP = timedelta(minutes=10)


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


def record_events(source: Source) -> None:
    """Call it before anything else is judged, so that the source's deliveries are judged in their order."""
    if not source.columns["asset"]:
        return
    for event in _unrecorded_events(source.tx, [source.columns], source.now).get(source.id, []):
        run = airflow_tables.find_run(source.tx.db, event.dag_id, event.run_id) if event.run_id else None
        task = {name: getattr(event, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
        deliver(source, Arrival(in_utc(event.timestamp), run), request_digest=event_digest(event), **task)


def event_digest(event: AnyRow) -> str:
    # The time is part of it because ids start again in another Airflow, to which a history may be imported.
    return request_digest("asset event", event.id, in_utc(event.timestamp).isoformat())


def _unrecorded_events(tx: Transaction, sources: Sequence[Mapping[Any, Any]], now: datetime) -> dict[int, list[AnyRow]]:
    """By source id, oldest first."""
    if not sources:
        return {}
    read_from = max(min(source["asset_since"] for source in sources), now - tx.ledger.retention)
    if last_read := tx.db.scalar(select(func.max(tables.monitor.c.assets_read_at))):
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
