"""One source, locked for a change. Every verb that changes a source goes through here, so they take turns."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, bindparam, or_, select

from airflow_timeliness.common.text import did_you_mean, quoted
from airflow_timeliness.ledger.airflow.variables import digest
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.ledger.errors import NotFound
from airflow_timeliness.protocol import AlertKind
from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.modes import schedule_of
from airflow_timeliness.schedule.state import SourceState
from airflow_timeliness.schedule.terms import Arrival, Due, Run, Skip, Status

OUTAGE_KINDS = (AlertKind.MISSED, AlertKind.STILL_MISSING)
LONGEST_REACH = 16
_NO_RULE_YET = 0

_LOCK = select(tables.source).where(tables.source.c.name_digest == bindparam("digest")).with_for_update()
_RULE = select(tables.rule.c.body, tables.rule.c.has_variable).where(tables.rule.c.id == bindparam("id"))
_SKIPS = select(tables.skip.c.starts_at, tables.skip.c.ends_at, tables.skip.c.cancelled_at).where(
    tables.skip.c.source_id == bindparam("id")
)
_UPDATE = tables.source.update().where(tables.source.c.id == bindparam("source_id"))


class LockedSource:
    """Change ``watch`` and ``columns``; both are stored when the ``locked`` block ends."""

    def __init__(self, tx: Transaction, stored: Mapping[Any, Any]) -> None:
        self.tx = tx
        self._stored = stored
        self.columns: dict[str, Any] = dict(stored)
        self.id: int = stored["id"]
        self.name: str = stored["name"]
        self.is_new = stored["rule_id"] == _NO_RULE_YET
        # Read under the lock, and never before what is already written: then a delivery that lost the race against a
        # sweep is Delayed, even where two API servers disagree about the time.
        self.now: datetime = stored["valid_from"]
        if self.is_new:
            self.has_variable = False
            self.state = SourceState.blank(Learned(), self.now)
        else:
            self.now = max(tx.now(), self.now, stored["missed_at"] or self.now)
            body, self.has_variable = tx.db.execute(_RULE, {"id": stored["rule_id"]}).one()
            self.state = stored_state(parse_rule(body), stored)
        self._loaded = self.state, self.has_variable

    @cached_property
    def skips(self) -> list[Skip]:
        return [Skip(*row) for row in self.tx.db.execute(_SKIPS, {"id": self.id})]

    def history(self, rule: Rule, count: int) -> list[Arrival]:
        return latest_arrivals(self.tx, self.id, rule, count)

    def ensure_deadline(self) -> None:
        """A stated rule does not wait for a first delivery."""
        if self.is_new and self.state.due is None:
            self.state = self.state.afresh(self.history, self.skips, self.now)

    def open_alerts(self, *kinds: AlertKind) -> ColumnElement[bool]:
        alert = tables.alert.c
        return (alert.source_id == self.id) & alert.kind.in_(kinds) & alert.closed_at.is_(None)

    def close_alerts(self, *kinds: AlertKind) -> None:
        self.tx.db.execute(tables.alert.update().where(self.open_alerts(*kinds)).values(closed_at=self.now))

    def end_outage(self) -> None:
        if self.columns["missed_at"]:
            self.close_alerts(*OUTAGE_KINDS)
            self.columns |= {"missed_at": None, "remind_at": None}

    def rule_id(self) -> int:
        """The stored version of the rule in force. Versions never change, as past standings refer to them."""
        state, had_variable = self._loaded
        if self.columns["rule_id"] == _NO_RULE_YET or (state.rule, had_variable) != (
            self.state.rule,
            self.has_variable,
        ):
            columns = rule_columns(self.state.rule, has_variable=self.has_variable)
            self.columns["rule_id"] = self.tx.insert(tables.rule, source_id=self.id, seen_at=self.now, **columns)
            self._loaded = self.state, self.has_variable
        return int(self.columns["rule_id"])

    def _save(self) -> None:
        self.ensure_deadline()
        state = self.state
        if not state.is_overdue(self.now):
            self.end_outage()
        had_unknown_asset = self._stored["advice"] and self._stored["deadline"] is None
        if had_unknown_asset and state.advice != self._stored["advice"] and not self.columns["rule_error"]:
            self.close_alerts(AlertKind.INVALID_RULE)
        self.columns |= standing_columns(state) | {
            "rule_id": self.rule_id(),
            "watched_since": state.since,
            "memory": state.schedule.dump(state.memory),
            "advice": state.advice,
        }
        changes = {name: value for name, value in self.columns.items() if value != self._stored[name]}
        if changes.keys() & tables.STANDING and self._stored["valid_from"] < self.now:
            self.tx.db.execute(tables.past_standing.insert(), past_standing_row(self.id, self._stored, self.now))
            changes["valid_from"] = self.now
        if changes:
            self.tx.db.execute(_UPDATE, changes | {"source_id": self.id})


@contextmanager
def locked(tx: Transaction, name: str, *, create: bool = False) -> Iterator[LockedSource]:
    row = tx.db.execute(_LOCK, {"digest": digest(name)}).mappings().first()
    if row is None and not create:
        raise unknown_source(tx, name)
    source = LockedSource(tx, row or _created(tx, name))
    yield source
    source._save()


def _created(tx: Transaction, name: str) -> dict[str, Any]:
    now = tx.now()
    values = dict.fromkeys(tables.source.c.keys()) | standing_columns(SourceState.blank(Learned(), now))
    values |= {"name": name, "name_digest": digest(name), "rule_id": _NO_RULE_YET, "outcomes": "", "advice": ""}
    values |= {"first_seen_at": now, "watched_since": now, "valid_from": now}
    del values["id"]
    return values | {"id": tx.insert_first(tables.source, **values)}


def source_id(tx: Transaction, name: str) -> int:
    found: int | None = tx.db.scalar(select(tables.source.c.id).where(tables.source.c.name_digest == digest(name)))
    if found is None:
        raise unknown_source(tx, name)
    return found


def unknown_source(tx: Transaction, name: str) -> NotFound:
    hint = did_you_mean(name[:250], tx.db.scalars(select(tables.source.c.name)))
    advice = " A source appears with its first delivery, or when the monitor first sees its rule."
    return NotFound(f"There is no source {quoted(name)}.{hint or advice}")


def latest_arrivals(tx: Transaction, of_source: int, rule: Rule, count: int) -> list[Arrival]:
    """The latest deliveries that the rule does not ignore, oldest first."""
    delivery = tables.delivery.c
    query = (
        select(delivery.delivered_at, delivery.run_type, delivery.run_scheduled_for, delivery.next_run_scheduled_for)
        .where(delivery.source_id == of_source)
        .where(or_(delivery.run_type.is_(None), delivery.run_type.not_in(rule.ignore_runs)))
        .order_by(delivery.delivered_at.desc(), delivery.id.desc())
        .limit(count)
    )
    rows = tx.db.execute(query).all()
    return [Arrival(at, Run(run_type, *times) if run_type else None) for at, run_type, *times in reversed(rows)]


def stored_state(rule: Rule, stored: Mapping[str, Any]) -> SourceState:
    schedule = schedule_of(rule)
    expected_at = stored["expected_at"]
    return SourceState(
        rule=rule,
        schedule=schedule,
        since=stored["watched_since"],
        memory=schedule.load(stored["memory"]),
        due=Due(expected_at, stored["deadline"] - expected_at, stored["explanation"]) if expected_at else None,
        status=Status(stored["last_status"]),
        last_delivered_at=stored["last_delivered_at"],
        advice=stored["advice"],
    )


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
