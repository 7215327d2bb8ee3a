"""Judges one delivery of a locked source, and stores it with all that explains its status."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sqlalchemy import select

from airflow_timeliness.ledger.airflow.variables import digest
from airflow_timeliness.ledger.alerts.outages import stored_outage
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.ledger.sources.stored_state import latest_arrivals
from airflow_timeliness.schedule.state import Judgement, SourceState
from airflow_timeliness.schedule.terms import Arrival, Status, has_passed

OUTCOMES_KEPT = 30
_DELIVERIES_TO_REPLAY = 100


def request_digest(*identity: object) -> str:
    return digest(repr(identity))[:32]


def deliver(source: LockedSource, arrival: Arrival, **facts: Any) -> dict[str, Any]:
    """The arrival may lie in the past. ``facts`` are further columns of the delivery. Returns its row."""
    state = source.state.completed(source.history, source.skips)
    source.state, judgement = state.deliver(arrival, source.skips, source.now)
    if judgement.status is Status.IN_TIME and arrival.at < source.stored["valid_from"]:
        _withdraw_ended_outage(source, arrival)
    row = delivery_columns(arrival, judgement) | facts | {"source_id": source.id, "recorded_at": source.now}
    source.tx.db.execute(tables.delivery.insert(), row)
    source.columns["outcomes"] = with_outcome(source.columns["outcomes"], judgement.status)
    source.columns["last_dag_id"] = facts.get("dag_id") or source.columns["last_dag_id"]
    return row


def _withdraw_ended_outage(source: LockedSource, arrival: Arrival) -> None:
    """An outage that is already over may never have been one, had this delivery been known in time."""
    tx, outage, rule = source.tx, tables.outage.c, source.state.rule
    following = select(tables.outage).where(outage.source_id == source.id, ~has_passed(outage.deadline, arrival.at))
    row = tx.db.execute(following.where(outage.withdrawn_at.is_(None)).order_by(outage.deadline).limit(1)).first()
    if row is None or row.ended_at is None:
        return
    earlier = latest_arrivals(tx, source.id, rule, _DELIVERIES_TO_REPLAY, until=row.deadline)
    before = SourceState.blank(rule, arrival.at).replayed(lambda *_: earlier, [])
    after, _ = replace(before, due=stored_outage(row._mapping).due).deliver(arrival)
    if not after.is_overdue(row.ended_at):
        tx.db.execute(tables.outage.update().where(outage.id == row.id).values(withdrawn_at=source.now))


def with_outcome(outcomes: str, status: Status) -> str:
    return (outcomes + status[0])[-OUTCOMES_KEPT:]


def delivery_columns(arrival: Arrival, judgement: Judgement) -> dict[str, Any]:
    against, following, run = judgement.against, judgement.next_due, arrival.run
    return {
        "delivered_at": arrival.at,
        "status": judgement.status.value,
        "expected_at": against and against.expected_at,
        "deadline": against and against.deadline,
        "next_expected_at": following and following.expected_at,
        "next_deadline": following and following.deadline,
        "deadlines_met": judgement.deadlines_met,
        "reason": judgement.reason,
        "run_type": run and run.run_type,
        "run_scheduled_for": run and run.scheduled_for,
        "next_run_scheduled_for": run and run.next_scheduled_for,
    }
