"""A source's state, rule and history, to and from their rows."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import or_, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.schedule.outage import Outage
from airflow_timeliness.schedule.state import SourceState
from airflow_timeliness.schedule.terms import Arrival, Due, Run, Status

LONGEST_REACH = 16


def stored_state(rule: Rule, stored: Mapping[str, Any], outage: Outage | None = None) -> SourceState:
    """Without the schedule's memory, which ``with_memory`` adds. Raises a ``ValueError`` if the row is damaged."""
    expected_at, deadline = stored["expected_at"], stored["deadline"]
    if (expected_at is None) != (deadline is None):
        raise ValueError("A source has both expected_at and deadline, or neither.")
    due = Due(expected_at, deadline - expected_at, stored["explanation"]) if deadline else None
    return replace(
        SourceState.blank(rule, stored["watched_since"]),
        due=due,
        status=Status(stored["last_status"]),
        last_delivered_at=stored["last_delivered_at"],
        advice=stored["advice"],
        warned_of=stored.get("warned_of"),
        outage=outage and replace(outage, due=due or outage.due),
    )


def with_memory(state: SourceState, stored: Any) -> SourceState:
    return replace(state, memory=state.schedule.load(stored))


def standing_columns(state: SourceState) -> dict[str, Any]:
    due = state.due
    return {
        "last_status": state.status.value,
        "last_delivered_at": state.last_delivered_at,
        "expected_at": due.expected_at if due else None,
        "deadline": due.deadline if due else None,
        "explanation": due.explanation if due else "",
    }


def past_standing_row(of_source: int, standing: Mapping[str, Any], valid_until: datetime) -> dict[str, Any]:
    lasted = valid_until - standing["valid_from"]
    reach = next(reach for reach in range(LONGEST_REACH + 1) if lasted <= reach_span(reach))
    row = {name: standing[name] for name in tables.STANDING}
    return row | {"source_id": of_source, "valid_until": valid_until, "reach": reach}


def reach_span(reach: int) -> timedelta:
    return timedelta(seconds=4**reach)


def rule_columns(rule: Rule, *, has_variable: bool) -> dict[str, Any]:
    return {
        "body": json.dumps(rule.as_mapping(), ensure_ascii=False, separators=(",", ":")),
        "has_variable": has_variable,
        "mode": rule.mode,
        "words": rule.in_words(),
        "enabled": rule.enabled,
        "owner": rule.owner,
        # A line break on both sides of each tag lets LIKE match whole ones.
        "tags": "".join(f"\n{tag}" for tag in rule.tags) + "\n",
    }


def latest_arrivals(
    tx: Transaction, of_source: int, rule: Rule, count: int, until: datetime | None = None
) -> list[Arrival]:
    """The latest deliveries that the rule does not ignore, oldest first."""
    delivery = tables.delivery.c
    query = (
        select(delivery.delivered_at, delivery.run_type, delivery.run_scheduled_for, delivery.next_run_scheduled_for)
        .where(delivery.source_id == of_source, *([delivery.delivered_at <= until] if until else []))
        .where(or_(delivery.run_type.is_(None), delivery.run_type.not_in(rule.ignore_runs)))
        .order_by(delivery.delivered_at.desc(), delivery.id.desc())
        .limit(count)
    )
    rows = tx.db.execute(query).all()
    return [Arrival(at, Run(run_type, *times) if run_type else None) for at, run_type, *times in reversed(rows)]
