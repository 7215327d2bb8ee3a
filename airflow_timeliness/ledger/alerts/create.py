"""Writes alerts, with a message for each of their channels, in the transaction that found their cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from airflow_timeliness.ledger.alerts.addressing import Raised, write_messages
from airflow_timeliness.ledger.alerts.incidents import Part, place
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
    """In place of those of the rule. A closing alert also goes to those that heard of what it closes."""
    part: Part | None = None
    """In its incident. Without one, an alert of an outage continues or closes that."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Further columns of its row, such as ``deadline`` and ``outage_id``."""


@dataclass(frozen=True)
class Snapshot:
    """How things stand with a source, which is what a message tells however late it goes out."""

    source: Mapping[Any, Any]
    """Its columns."""
    notify: Sequence[str]
    now: datetime


def raise_alerts(tx: Transaction, alerts: Sequence[tuple[Snapshot, NewAlert]]) -> list[int]:
    """Returns their ids. The caller holds the locks of the sources."""
    rows = [_row(snapshot, alert) for snapshot, alert in alerts]
    place(tx, [(row, part) for row, (_, alert) in zip(rows, alerts, strict=True) if (part := _part(alert, row))])
    ids = tx.insert_all(tables.alert, rows)
    channels = [snapshot.notify if alert.channels is None else alert.channels for snapshot, alert in alerts]
    write_messages(tx, [Raised(*parts) for parts in zip(ids, rows, channels, strict=True)])
    return ids


def _part(alert: NewAlert, row: Mapping[str, Any]) -> Part | None:
    if alert.part or row["outage_id"] is None:
        return alert.part
    return Part.CLOSES if alert.closes else Part.CONTINUES


def _row(snapshot: Snapshot, alert: NewAlert) -> dict[str, Any]:
    source = snapshot.source
    row = {name: None for name in tables.alert.c.keys() if name != "id"}  # noqa: SIM118
    return row | {
        "source_id": source["id"],
        "source_name": source["name"],
        "kind": alert.kind.value,
        "raised_at": snapshot.now,
        "closed_at": snapshot.now if alert.closes else None,
        "rule_id": source["rule_id"],
        "last_delivered_at": source["last_delivered_at"],
        "dag_id": source["last_dag_id"],
        "summary": alert.summary,
        "explanation": source["explanation"],
        "detail": alert.detail,
        **alert.columns,
    }
