"""Writes alerts, with a message for each of their channels, in the transaction that found their cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import func, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.protocol import AlertKind


@dataclass(frozen=True)
class NewAlert:
    kind: AlertKind
    summary: str
    detail: str = ""
    closes: bool = False
    """It tells that something is over, so it is never open itself."""
    channels: Sequence[str] | None = None
    """Other than those of the rule."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Further columns of its row, such as ``deadline`` and ``outage_id``."""


@dataclass(frozen=True)
class Subject:
    """How things stand with a source, which is what a message tells however late it goes out."""

    source: Mapping[Any, Any]
    """Its columns."""
    notify: Sequence[str]
    now: datetime


def raise_alerts(tx: Transaction, alerts: Sequence[tuple[Subject, NewAlert]]) -> list[int]:
    """Returns their ids. The caller holds the locks of the sources."""
    rows = [_row(subject, alert) for subject, alert in alerts]
    ids = tx.insert_all(tables.alert, rows)
    messages = [
        {"alert_id": alert_id, "channel": channel, "send_after": subject.now}
        for alert_id, (subject, alert) in zip(ids, alerts, strict=True)
        for channel in dict.fromkeys(subject.notify if alert.channels is None else alert.channels)
    ]
    if messages:
        tx.db.execute(tables.message.insert(), messages)
    return ids


def channels_that_heard(tx: Transaction, outage_ids: Collection[int]) -> dict[int, list[str]]:
    """By outage: the channels that any of its alerts went to, or is still to go to."""
    alert, message = tables.alert.c, tables.message.c
    heard = defaultdict(list)
    channel = func.coalesce(message.sent_through, message.channel)
    query = select(alert.outage_id, channel).join_from(tables.alert, tables.message).order_by(message.id)
    for outage_id, name in tx.db.execute(query.where(alert.outage_id.in_(outage_ids))):
        heard[outage_id].append(name)
    return heard


def _row(subject: Subject, alert: NewAlert) -> dict[str, Any]:
    source = subject.source
    row = {name: None for name in tables.alert.c.keys() if name != "id"}  # noqa: SIM118
    return row | {
        "source_id": source["id"],
        "source_name": source["name"],
        "kind": alert.kind.value,
        "raised_at": subject.now,
        "closed_at": subject.now if alert.closes else None,
        "rule_id": source["rule_id"],
        "last_delivered_at": source["last_delivered_at"],
        "dag_id": source["last_dag_id"],
        "summary": alert.summary,
        "explanation": source["explanation"],
        "detail": alert.detail,
        **alert.columns,
    }
