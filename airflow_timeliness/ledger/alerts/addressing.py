"""Which channels an alert goes to. Whoever heard that something began also hears that it is over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, select

from airflow_timeliness.ledger.alerts.messages import Omission
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, batches
from airflow_timeliness.protocol import CLOSING_KINDS, AlertKind

_alert, _message = tables.alert.c, tables.message.c
_CHANNEL = case(
    (_message.sent_at.is_not(None) & _message.sent_through.is_not(None), _message.sent_through), else_=_message.channel
)
# A channel that takes `resolved` for the sake of outages has no use for the end of a warning or check that it left out.
_WAS_WANTED = _message.omitted.is_distinct_from(Omission.UNWANTED.value)


class Raised(NamedTuple):
    id: int
    row: Mapping[str, Any]
    asked_for: Sequence[str]
    """The channels that its rule names."""


def write_messages(tx: Transaction, alerts: Sequence[Raised]) -> None:
    for batch in batches(alerts):
        messages = []
        heard = _who_heard(tx, [alert.row for alert in batch if _ends_something(alert.row)])
        for alert_id, row, asked_for in batch:
            earlier = (
                [name for beginning in _beginnings(row) for name in heard[beginning]] if _ends_something(row) else []
            )
            message = {"alert_id": alert_id, "send_after": row["raised_at"], "for_left_incident": False}
            messages += [message | {"channel": name} for name in _once_each([*asked_for, *earlier])]
            if row["left_incident_id"]:
                messages += [message | {"channel": name, "for_left_incident": True} for name in _once_each(earlier)]
            if row["outage_id"]:
                # Its end may be among these alerts.
                heard["outage", row["outage_id"]] += asked_for
        if messages:
            tx.db.execute(tables.message.insert(), messages)


def _ends_something(row: Mapping[str, Any]) -> bool:
    return row["kind"] in CLOSING_KINDS or row["left_incident_id"] is not None


def _beginnings(row: Mapping[str, Any]) -> list[tuple[object, ...]]:
    """What the alert may be the end of."""
    warnings = [("warning", row["source_id"], row[column]) for column in ("incident_id", "left_incident_id")]
    return [("outage", row["outage_id"]), ("alert", row["closes_id"]), *warnings]


def _who_heard(tx: Transaction, rows: Sequence[Mapping[str, Any]]) -> dict[tuple[object, ...], list[str]]:
    """By beginning: the channels that its messages went to, or are still to go to."""

    def ids(*columns: str) -> set[int]:
        return {row[column] for row in rows for column in columns if row[column]}

    heard = defaultdict(list)

    def look_up(beginning: str, condition: ColumnElement[bool], *key: ColumnElement[Any]) -> None:
        query = select(_CHANNEL, *key).join_from(tables.alert, tables.message).where(condition).distinct()
        for channel, *values in tx.db.execute(query):
            heard[beginning, *values].append(channel)

    if outage_ids := ids("outage_id"):
        look_up("outage", _alert.outage_id.in_(outage_ids), _alert.outage_id)
    if alert_ids := ids("closes_id"):
        look_up("alert", _alert.id.in_(alert_ids) & _WAS_WANTED, _alert.id)
    if incident_ids := ids("incident_id", "left_incident_id"):
        warnings = (_alert.kind == AlertKind.AT_RISK.value) & _alert.incident_id.in_(incident_ids) & _WAS_WANTED
        look_up("warning", warnings & _alert.source_id.in_(ids("source_id")), _alert.source_id, _alert.incident_id)
    return heard


def _once_each(names: Iterable[str]) -> list[str]:
    return list({name.casefold(): name for name in names}.values())
