"""The stage between alerts and messages: which waiting alerts go out, and which of them as one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from airflow_timeliness.ledger.alerts.heard import Heard, gravity, heard_by, incident_of, is_closing
from airflow_timeliness.ledger.alerts.messages import Omission
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction
from airflow_timeliness.protocol import AlertKind, Lease


@dataclass
class Bundle:
    """Rows of the outbox that go out as one message. The first is the reason to send it, and it covers the others."""

    rows: list[AnyRow]
    incident_id: int | None = None
    """Only if it speaks for the whole incident."""
    heard: Heard = field(default_factory=Heard)

    @cached_property
    def subjects(self) -> set[str]:
        return {subject for row in self.rows for subject in subjects_of(row, self.incident_id is not None)}


def subjects_of(row: AnyRow, is_grouped: bool) -> list[str]:
    """Messages that share a subject keep their order."""
    incident_id = incident_of(row) if is_grouped else None
    return [f"source {row.source_name}", *([f"incident {incident_id}"] if incident_id else [])]


def bundled(tx: Transaction, rows: Sequence[AnyRow], request: Lease) -> tuple[list[Bundle], dict[int, Omission]]:
    """The messages to send, oldest first, and by id the rows that need none."""
    incident_ids = {id_ for row in rows for id_ in (incident_of(row), row.left_incident_id) if id_}
    incidents = heard_by(tx, request.channel, incident_ids if request.group else ())
    bundles = []
    omitted = {}
    latest: dict[object, Bundle] = {}
    for row in rows:
        if row.for_left_incident and not request.group:
            omitted[row.message_id] = Omission.GROUPED
            continue
        incident_id = incident_of(row) if request.group else None
        heard = incidents[incident_id] if incident_id else Heard()
        key = incident_id or ("alert", row.id)
        waiting = latest.get(key)
        is_wanted = request.kinds is None or _is_of_kinds(row, request.kinds, incidents.get(row.left_incident_id))
        is_news = _is_news(row, heard, waiting) if incident_id else not waiting
        if is_wanted or is_closing(row):
            heard.take_in(row)

        if is_wanted and is_news:
            latest[key] = Bundle([row], incident_id, heard)
            bundles.append(latest[key])
        elif waiting and (is_wanted or is_closing(row)):
            # Settled with that message and not before it, or a failure would leave the channel's view out of order.
            waiting.rows.append(row)
        else:
            omitted[row.message_id] = Omission.GROUPED if is_wanted or row.for_left_incident else Omission.UNWANTED
    return bundles, omitted


def _is_of_kinds(row: AnyRow, kinds: Collection[str], left_incident: Heard | None) -> bool:
    if row.for_left_incident:
        return AlertKind.RESOLVED in kinds
    if left_incident and row.kind == AlertKind.STILL_MISSING:
        # The old incident is about to be closed. A channel that knew the source to be out must go on knowing it.
        return left_incident.is_out(row.source_name) or row.kind in kinds or AlertKind.MISSED in kinds
    return row.kind in kinds


def _is_news(row: AnyRow, heard: Heard, waiting: Bundle | None) -> bool:
    source = row.source_name
    if is_closing(row):
        if heard.is_out(source):
            return heard.is_only_one_out(source)
        # A delivery that came before any sweep saw its outage: this is all that the channel hears of it.
        return not (heard.gravity or waiting or row.for_left_incident)
    if gravity(row) > heard.gravity:
        return True
    is_reminder = row.kind == AlertKind.STILL_MISSING and heard.is_out(source)
    return is_reminder and not waiting and not heard.has_been_reminded(source)
