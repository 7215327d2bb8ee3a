"""What a leased message says."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from zoneinfo import ZoneInfo

from sqlalchemy import select

from airflow_timeliness.common import addresses
from airflow_timeliness.common.names import POLICIES_KEY
from airflow_timeliness.ledger.airflow.runs import paused_dags
from airflow_timeliness.ledger.alerts.grouping import Bundle
from airflow_timeliness.ledger.alerts.heard import incident_of, is_closing
from airflow_timeliness.ledger.alerts.incident_contents import IncidentContents
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction
from airflow_timeliness.ledger.views.causes import shown_cause
from airflow_timeliness.protocol import AlertKind, Lease, LeasedAlert
from airflow_timeliness.rules.parsing import stored_rule

log = logging.getLogger(__name__)

# A monitor of protocol 1 refuses a whole lease over one kind that it does not know. The summary still tells them apart.
_NEAREST_KIND_OF_PROTOCOL_1 = {
    AlertKind.MISSED.value: AlertKind.MISSED,
    AlertKind.ARRIVED_LATE.value: AlertKind.ARRIVED_LATE,
    AlertKind.RESOLVED.value: AlertKind.ARRIVED_LATE,
    AlertKind.INVALID_RULE.value: AlertKind.INVALID_RULE,
    AlertKind.CHECK_FAILED.value: AlertKind.INVALID_RULE,
}


def contents_of(tx: Transaction, bundles: Sequence[Bundle], request: Lease) -> list[LeasedAlert]:
    incidents = IncidentContents(tx, bundles, request.channel)
    rows = [incidents.leading_row(bundle) for bundle in bundles]
    paused = paused_dags(tx.db, {row.dag_id for row in rows if row.dag_id})
    rule = tables.rule.c
    wanted = select(rule.id, rule.body, rule.words).where(rule.id.in_({row.rule_id for row in rows}))
    rules = {found.id: found for found in tx.db.execute(wanted)}

    messages = []
    for bundle, row in zip(bundles, rows, strict=True):
        message = _bare(row, paused)
        # Whatever is wrong with the rest must not keep the alert itself from going out.
        with _unless_damaged(row, "rule"):
            message = LeasedAlert.model_validate(vars(message) | _facts_of_rule(row, rules[row.rule_id]))
        with _unless_damaged(row, "cause"):
            if row.incident_id:
                cause = shown_cause(row.cause, ZoneInfo(message.timezone), row.raised_at, is_over=not message.is_open)
                message.cause, message.cause_url = cause.text, cause.url
        with _unless_damaged(row, "incident"):
            message = incidents.widened(message, bundle)
        message.event_key = incidents.event_key(bundle) or _event_key(row)
        message.message_ids = [row.message_id for row in bundle.rows]
        message.subjects = sorted(bundle.subjects)
        message.failures = max(row.attempts for row in bundle.rows)
        message.rerouted = _rerouting(bundle, request.channel)
        if request.protocol == 1:
            message.kind = _NEAREST_KIND_OF_PROTOCOL_1.get(message.kind, AlertKind.STILL_MISSING)
        messages.append(message)
    return messages


@contextmanager
def _unless_damaged(alert: AnyRow, part: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("Alert %d goes out without its %s, which cannot be read", alert.id, part)


def _bare(alert: AnyRow, paused_dags: set[str]) -> LeasedAlert:
    is_open = not is_closing(alert)
    return LeasedAlert(
        id=alert.id,
        source=alert.source_name,
        kind=AlertKind.RESOLVED if alert.for_left_incident else alert.kind,
        is_open=is_open,
        incident_id=incident_of(alert),
        deadline=alert.deadline,
        raised_at=alert.raised_at,
        summary=alert.summary if is_open else f"Resolved: {alert.summary}",
        detail=alert.detail,
        last_delivered_at=alert.last_delivered_at,
        dag_id=alert.dag_id,
        dag_is_paused=alert.dag_id in paused_dags,
        url=addresses.source_url(alert.source_name),
    )


def _facts_of_rule(alert: AnyRow, stored: AnyRow) -> dict[str, object]:
    rule = stored_rule(stored.body)
    words = f"{stored.words}: {alert.explanation}" if alert.explanation else stored.words
    if _is_about_its_rule(alert):
        # The rule that was in force meanwhile says nothing of a mended one, nor of the policies.
        is_relevant = alert.kind == AlertKind.INVALID_RULE and alert.source_name != POLICIES_KEY
        words = f"{words} (in force until the Variable is mended)" if is_relevant else ""
    return {
        "rule": words,
        "timezone": rule.zone.name,
        "owner": rule.owner,
        "tags": rule.tags,
        "description": rule.description,
    }


def _is_about_its_rule(alert: AnyRow) -> bool:
    return alert.deadline is None and alert.check_key is None


def _event_key(alert: AnyRow) -> str:
    """A source has one warning or outage at a time, and the one turns into the other."""
    if alert.check_key:
        subject = f"alert {alert.closes_id or alert.id}"
    else:
        subject = f"{'rule' if _is_about_its_rule(alert) else 'source'} {alert.source_name}"
    return "timeliness-" + hashlib.sha256(f"{addresses.airflow_url()} {subject}".encode()).hexdigest()[:32]


def _rerouting(bundle: Bundle, channel: str) -> str:
    unknown = dict.fromkeys(repr(row.channel) for row in bundle.rows if row.channel.casefold() != channel.casefold())
    return f"The monitor has no channel {' or '.join(unknown)}, so this went to {channel!r}." if unknown else ""
