"""Writes an alert, with a message for each of its channels, in the transaction that found its cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from airflow_timeliness.common.durations import duration_text
from airflow_timeliness.common.times import moment_text
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.protocol import AlertKind
from airflow_timeliness.rules.models import Rule


@dataclass(frozen=True)
class Cause:
    kind: AlertKind
    source: Mapping[Any, Any]
    """The source's columns."""
    rule: Rule
    at: datetime
    """When it happened: the sweep, or the delivery."""
    detail: str = ""


def raise_alerts(tx: Transaction, causes: Sequence[Cause], now: datetime) -> None:
    """The caller holds the locks of the sources, and gives at most one cause for each."""
    if not causes:
        return
    tx.db.execute(tables.alert.insert(), [_alert_row(cause, now) for cause in causes])
    # MySQL cannot return the ids of a bulk insert. Under its lock, a source's newest alert is the one just written.
    alert = tables.alert.c
    just_raised = (alert.source_id.in_([cause.source["id"] for cause in causes]), alert.raised_at == now)
    newest = dict(tx.db.execute(select(alert.source_id, alert.id).where(*just_raised).order_by(alert.id)).all())
    messages = [
        {"alert_id": newest[cause.source["id"]], "channel": channel, "send_after": now}
        for cause in causes
        for channel in dict.fromkeys(cause.rule.notify)
    ]
    if messages:
        tx.db.execute(tables.message.insert(), messages)


def _alert_row(cause: Cause, now: datetime) -> dict[str, Any]:
    source = cause.source
    is_late_arrival = cause.kind is AlertKind.ARRIVED_LATE
    return {
        "source_id": source["id"],
        "source_name": source["name"],
        "kind": cause.kind.value,
        "raised_at": now,
        "closed_at": now if is_late_arrival else None,
        "rule_id": source["rule_id"],
        "deadline": None if cause.kind is AlertKind.INVALID_RULE else source["deadline"],
        "last_delivered_at": cause.at if is_late_arrival else source["last_delivered_at"],
        "dag_id": source["last_dag_id"],
        "summary": _summary(cause),
        "explanation": source["explanation"],
        "detail": cause.detail,
    }


def _summary(cause: Cause) -> str:
    name, deadline = cause.source["name"], cause.source["deadline"]
    if cause.kind is AlertKind.INVALID_RULE:
        return f"The rule of {name if name.isprintable() else repr(name)} is invalid"
    its_deadline = f"its deadline of {moment_text(deadline, cause.rule.zone)}"
    if cause.kind is AlertKind.MISSED:
        return f"{name} missed {its_deadline}"
    what = "arrived" if cause.kind is AlertKind.ARRIVED_LATE else "is still missing,"
    return f"{name} {what} {duration_text(cause.at - deadline)} after {its_deadline}"
