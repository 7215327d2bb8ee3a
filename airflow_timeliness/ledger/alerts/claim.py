"""Claims missed deadlines and reminders: exactly once, however many monitors sweep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, select

from airflow_timeliness.ledger.alerts.create import Cause, raise_alerts
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.protocol import AlertKind
from airflow_timeliness.rules.parsing import parse_rule

_source = tables.source.c


def _is_claimable(now: datetime) -> ColumnElement[bool]:
    return ((_source.deadline < now) & _source.missed_at.is_(None)) | (_source.remind_at <= now)


@reads
def claimable(tx: Transaction, now: datetime) -> dict[str, int]:
    """The names and ids of the sources that have an alert coming, in the order in which to lock them."""
    return dict(tx.db.execute(select(_source.name, _source.id).where(_is_claimable(now)).order_by(_source.id)).all())


@writes
def claim(tx: Transaction, source_ids: Sequence[int], now: datetime) -> int:
    """The claim and its alert commit together. Returns how many of the sources were still there to be claimed."""
    # The database tests the condition again once it has a row's lock, so whoever waited for a rival sweep or a
    # delivery finds that row gone from the result.
    columns = [column for column in _source if column is not _source.memory]
    wanted = select(*columns).where(_source.id.in_(source_ids), _is_claimable(now))
    sources = tx.db.execute(wanted.order_by(_source.id).with_for_update()).mappings().all()
    rule = tables.rule.c
    bodies = dict(tx.db.execute(select(rule.id, rule.body).where(rule.id.in_([s["rule_id"] for s in sources]))).all())

    causes = []
    by_next_reminder = defaultdict(list)
    for source in sources:
        in_force = parse_rule(bodies[source["rule_id"]])
        kind = AlertKind.STILL_MISSING if source["missed_at"] else AlertKind.MISSED
        causes.append(Cause(kind, source, in_force, now, source["advice"]))
        remind_at = in_force.remind_every.added_to(now, in_force.zone) if in_force.remind_every else None
        by_next_reminder[remind_at].append(source["id"])
    for remind_at, ids in by_next_reminder.items():
        update = tables.source.update().where(_source.id.in_(ids), _is_claimable(now))
        tx.db.execute(update.values(missed_at=now, remind_at=remind_at))
    raise_alerts(tx, causes, now)
    return len(causes)
