"""Gives a source that has begun to follow something the deliveries that Airflow had on record until then.

They are learned from but not judged, as nothing was due. That is several times quicker than importing a history.
"""

from __future__ import annotations

from dataclasses import replace

from sqlalchemy import select

from airflow_timeliness.ledger.airflow.targets import EVER, Records
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.following import MOST_PAST, followed
from airflow_timeliness.ledger.deliveries.judge import delivery_columns, show_latest_outcomes
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.ledger.transfer.past_deliveries import PastDelivery, deliveries_where, not_yet_stored
from airflow_timeliness.schedule import from_history
from airflow_timeliness.schedule.state import Judgement, SourceState
from airflow_timeliness.schedule.terms import Status

LACKING_PAST = select(tables.source.c.name).where(tables.source.c.lacks_past)
_EMPTY_COLUMNS = {"expected_at", "deadline", "next_expected_at", "next_deadline"}
_REASON = "It was read from Airflow's records when the source began to follow them, so it is not judged."


@reads
def lacking_past(tx: Transaction) -> list[str]:
    return list(tx.db.scalars(LACKING_PAST))


@writes
def give_past(tx: Transaction, name: str) -> None:
    with locked(tx, name) as source:
        take_past(source)


def take_past(source: LockedSource) -> None:
    target, tx = followed(source.columns), source.tx
    if not (source.columns["lacks_past"] and target):
        return
    source.columns["lacks_past"] = False
    records, until = Records(tx.db, target), source.columns["followed_since"]
    past = records.latest(MOST_PAST, max(EVER, until - tx.ledger.retention), until)
    stored = [] if source.is_new else deliveries_where(tx, tables.delivery.c.source_id == source.id)
    if new := records.with_runs(not_yet_stored(past, stored)):
        tx.db.execute(tables.delivery.insert(), [_row(source, delivery) for delivery in new])
        show_latest_outcomes(source)
        _learn(source, min([new[0], *stored[:1]], key=lambda delivery: delivery.at), new[-1])


def _row(source: LockedSource, delivery: PastDelivery) -> dict[str, object]:
    rule = source.state.rule
    counts = rule.enabled and not delivery.arrival.is_from(rule.ignore_runs)
    judgement = Judgement(delivery.at, Status.IN_TIME if counts else Status.NOT_TRACKED, None, None, _REASON)
    own = {"source_id": source.id, "recorded_at": source.now, "imported": True}
    # Columns that stay empty are left out, as each costs time for a million rows.
    judged = {
        name: value
        for name, value in delivery_columns(delivery.arrival, judgement).items()
        if name not in _EMPTY_COLUMNS
    }
    return judged | delivery.identity | own


def _learn(source: LockedSource, first: PastDelivery, last: PastDelivery) -> None:
    live = source.state
    if not live.rule.enabled:
        source.state = replace(live, last_delivered_at=max(last.at, live.last_delivered_at or last.at))
        return
    learned = from_history.replayed(
        replace(SourceState.blank(live.rule, first.at), status=live.status), source.history, source.skips
    )
    if (counted_at := learned.last_delivered_at) is None:
        return
    if counted_at < live.since and learned.is_overdue(live.since):
        # It was late before anybody watched. It is due from then on, and the silence teaches nothing.
        learned = replace(learned, due=None).restarted(live.since)
    else:
        learned = replace(learned, since=min(live.since, counted_at))
    source.state = from_history.learning_from(live, learned, source.skips, source.now)
