"""What one channel has heard of an incident."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import func, select

from airflow_timeliness.ledger.alerts.messages import Omission
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction
from airflow_timeliness.protocol import CLOSING_KINDS, AlertKind

_GRAVITY = {AlertKind.AT_RISK.value: 1, AlertKind.ESCALATED.value: 3}
_GRAVITY_OF_A_MISS = 2


def incident_of(message: AnyRow) -> int | None:
    incident_id: int | None = message.left_incident_id if message.for_left_incident else message.incident_id
    return incident_id


def is_closing(message: AnyRow) -> bool:
    return message.for_left_incident or message.kind in CLOSING_KINDS


def gravity(message: AnyRow) -> int:
    """A graver message is news to a channel that knows of the incident already."""
    return _GRAVITY.get(message.kind, _GRAVITY_OF_A_MISS)


@dataclass
class Heard:
    sources: set[str] = field(default_factory=set)
    """All that the incident has had on this channel."""
    moved: set[str] = field(default_factory=set)
    """Those that have left it for another."""
    last_sent_at: datetime | None = None
    _out_by_gravity: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    _last_messages: dict[str, AnyRow] = field(default_factory=dict)

    @property
    def gravity(self) -> int:
        """Zero if, as far as the channel knows, no source is out or at risk."""
        return max((level for level, sources in self._out_by_gravity.items() if sources), default=0)

    @property
    def out(self) -> set[str]:
        return set().union(*self._out_by_gravity.values())

    def is_out(self, source: str) -> bool:
        return any(source in sources for sources in self._out_by_gravity.values())

    def is_only_one_out(self, source: str) -> bool:
        return all(sources <= {source} for sources in self._out_by_gravity.values())

    def has_been_reminded(self, source: str) -> bool:
        """Whether a message about the incident has gone out since the source's own last turn."""
        last = self._last_messages.get(source)
        return bool(last and last.sent_at and self.last_sent_at and last.sent_at < self.last_sent_at)

    def take_in(self, message: AnyRow) -> None:
        source = message.source_name
        if source in self._last_messages and message.message_id < self._last_messages[source].message_id:
            # It was set aside, and what has happened since is known.
            return
        self._last_messages[source] = message
        self.sources.add(source)
        (self.moved.add if message.for_left_incident else self.moved.discard)(source)
        if is_closing(message):
            for sources in self._out_by_gravity.values():
                sources.discard(source)
        else:
            self._out_by_gravity[gravity(message)].add(source)


def heard_by(tx: Transaction, channel: str, incident_ids: Collection[int]) -> dict[int, Heard]:
    """From the last message of each kind for each source, so that days of reminders cost no more than one."""
    alert, message = tables.alert.c, tables.message.c
    heard = {incident_id: Heard() for incident_id in incident_ids}
    keys = (alert.incident_id, alert.left_incident_id, message.for_left_incident, alert.source_name, alert.kind)
    query = (
        select(*keys, message.omitted)
        .add_columns(func.max(message.id).label("message_id"), func.max(message.sent_at).label("sent_at"))
        .join_from(tables.alert, tables.message)
        .where(alert.incident_id.in_(heard) | alert.left_incident_id.in_(heard))
        .where(message.sent_through == channel, message.sent_at.is_not(None))
        .group_by(*keys, message.omitted)
        .order_by("message_id")
    )
    for row in tx.db.execute(query) if heard else ():
        incident = heard.get(incident_of(row) or 0)
        if incident is None or (row.omitted in (Omission.UNWANTED, Omission.DISCARDED) and not is_closing(row)):
            continue
        incident.take_in(row)
        if not row.omitted:
            incident.last_sent_at = max(row.sent_at, incident.last_sent_at or row.sent_at)
    return heard
