"""What a message says when it speaks for a whole incident."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo

from sqlalchemy import exists, select

from airflow_timeliness.common import addresses
from airflow_timeliness.common.text import counted
from airflow_timeliness.ledger.alerts.grouping import Bundle
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, batches
from airflow_timeliness.ledger.views.causes import headline, shown_cause
from airflow_timeliness.protocol import AlertKind, LeasedAlert
from airflow_timeliness.rules.parsing import RuleError, stored_rule

_OPENING_WORDS = {
    AlertKind.AT_RISK.value: "At risk: ",
    AlertKind.STILL_MISSING.value: "Still missing: ",
    AlertKind.ESCALATED.value: "Escalated: ",
}


class IncidentContents:
    """For the incidents of one lease."""

    def __init__(self, tx: Transaction, bundles: Sequence[Bundle], channel: str) -> None:
        incident, member = tables.incident.c, tables.incident_member.c
        root_missed = exists().where(
            member.incident_id == incident.id, member.source_name == incident.source_name, member.outage_id.is_not(None)
        )
        query = select(tables.incident, root_missed.label("root_missed"))
        ids = {bundle.incident_id for bundle in bundles if bundle.incident_id}
        self._by_id = {row.id: row for row in tx.db.execute(query.where(incident.id.in_(ids)))} if ids else {}
        channels = {channel, *(row.channel for bundle in bundles for row in bundle.rows)}
        held_up = {source_id for row in self._by_id.values() for source_id in row.held_up or ()}
        self._on_channel = _sources_that_notify(tx, sorted(held_up), {name.casefold() for name in channels})

    def leading_row(self, bundle: Bundle) -> AnyRow:
        """The alert whose facts the message gives: the root's, if it has one."""
        first, incident = bundle.rows[0], self._by_id.get(bundle.incident_id)
        alike = (
            row for row in bundle.rows if (row.kind, row.for_left_incident) == (first.kind, first.for_left_incident)
        )
        return next((row for row in alike if incident and row.source_name == incident.source_name), first)

    def event_key(self, bundle: Bundle) -> str | None:
        """With the time, so that two Airflows on one pager do not close each other's events."""
        incident = self._by_id.get(bundle.incident_id)
        return f"timeliness-{incident.id}-{incident.opened_at:%Y%m%dT%H%M%S%f}" if incident else None

    def widened(self, message: LeasedAlert, bundle: Bundle) -> LeasedAlert:
        """From the message about the leading alert."""
        incident = self._by_id.get(bundle.incident_id)
        if incident is None:
            return message
        facts: dict[str, object] = {}
        heard, root = bundle.heard, incident.source_name
        if message.is_open:
            not_due = {self._on_channel[id_] for id_ in incident.held_up or () if id_ in self._on_channel}
            affected = (heard.out | not_due | {row.source_name for row in bundle.rows}) - {root}
            facts |= _opening(message, incident, len(affected)) if affected or incident.holds_up else {}
        else:
            affected = heard.sources - {root}
            facts |= _closing(message, root, bundle) if len(heard.sources) > 1 or heard.moved else {}
        if facts:
            facts["url"] = addresses.incident_url(incident.id)
        return message.model_copy(update=facts | {"source": root, "affected": sorted(affected)})


def _opening(message: LeasedAlert, incident: AnyRow, affected: int) -> dict[str, object]:
    cause = shown_cause(incident.cause, ZoneInfo(message.timezone), message.raised_at)
    head = _OPENING_WORDS.get(message.kind, "") + headline(incident.source_name, incident.root_missed, cause.text)
    held_up = counted(max(incident.holds_up, affected), "source")
    return {
        "summary": f"{head}. It holds up {held_up}, {f'{affected:,}' if affected else 'none'} of them on this channel",
        "detail": "\n".join(filter(None, [message.summary, message.detail])),
        "cause": cause.text,
        "cause_url": cause.url,
    }


def _closing(message: LeasedAlert, root: str, bundle: Bundle) -> dict[str, object]:
    sources, moved = bundle.heard.sources, len(bundle.heard.moved)
    summary = f"Resolved: the incident of {root} is over for {counted(len(sources), 'source')} on this channel"
    if moved:
        summary += f". {counted(moved, 'source')} stayed out for another cause"
    return {"summary": summary, "detail": message.summary.removeprefix("Resolved: ")}


def _sources_that_notify(tx: Transaction, source_ids: Sequence[int], channels: set[str]) -> dict[int, str]:
    source, rule = tables.source.c, tables.rule.c
    query = select(source.id, source.name, rule.body).join_from(tables.source, tables.rule, rule.id == source.rule_id)
    names = {}
    for batch in batches(source_ids):
        for source_id, name, body in tx.db.execute(query.where(source.id.in_(batch))):
            with suppress(RuleError):
                keys = stored_rule(body)
                asked = [*keys.notify, *(keys.escalate.notify if keys.escalate else ())]
                if not channels.isdisjoint(channel.casefold() for channel in asked):
                    names[source_id] = name
    return names
