"""What a leased message says."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from sqlalchemy import select

from airflow_timeliness.common import addresses
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.alerts.grouping import Bundle
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction
from airflow_timeliness.protocol import CLOSING_KINDS, AlertKind, Lease, LeasedAlert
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
    rows = [row for bundle in bundles for row in bundle.told]
    paused = airflow_tables.paused_dags(tx.db, {row.dag_id for row in rows if row.dag_id})
    rule = tables.rule.c
    wanted = select(rule.id, rule.body, rule.words).where(rule.id.in_({row.rule_id for row in rows}))
    rules = {found.id: found for found in tx.db.execute(wanted)}

    messages = []
    for bundle in bundles:
        message = _about_one(bundle.told[0], rules, paused)
        message.message_ids = [row.message_id for row in bundle.rows]
        message.subjects = sorted(bundle.subjects)
        message.failures = max(row.attempts for row in bundle.rows)
        message.rerouted = _rerouting(bundle, request.channel)
        if request.protocol == 1:
            message.kind = _NEAREST_KIND_OF_PROTOCOL_1.get(message.kind, AlertKind.STILL_MISSING)
        messages.append(message)
    return messages


def _about_one(alert: AnyRow, rules: dict[int, AnyRow], paused_dags: set[str]) -> LeasedAlert:
    is_open = alert.kind not in CLOSING_KINDS
    message = LeasedAlert(
        id=alert.id,
        source=alert.source_name,
        kind=alert.kind,
        is_open=is_open,
        event_key=_event_key(alert),
        deadline=alert.deadline,
        raised_at=alert.raised_at,
        summary=alert.summary if is_open else f"Resolved: {alert.summary}",
        detail=alert.detail,
        last_delivered_at=alert.last_delivered_at,
        dag_id=alert.dag_id,
        dag_is_paused=alert.dag_id in paused_dags,
        url=addresses.source_url(alert.source_name),
    )
    try:
        return LeasedAlert.model_validate(vars(message) | _facts_of_rule(alert, rules[alert.rule_id]))
    except Exception:
        log.exception("Alert %d goes out without the facts of its rule, which cannot be read", alert.id)
        return message


def _facts_of_rule(alert: AnyRow, stored: AnyRow) -> dict[str, object]:
    rule = stored_rule(stored.body)
    words = f"{stored.words}: {alert.explanation}" if alert.explanation else stored.words
    return {
        "rule": f"{words} (in force until the Variable is mended)" if alert.kind == AlertKind.INVALID_RULE else words,
        "timezone": rule.zone.name,
        "owner": rule.owner,
        "tags": rule.tags,
        "description": rule.description,
    }


def _event_key(alert: AnyRow) -> str:
    return f"outage-{alert.outage_id}" if alert.outage_id else f"alert-{alert.closes_id or alert.id}"


def _rerouting(bundle: Bundle, channel: str) -> str:
    unknown = dict.fromkeys(repr(row.channel) for row in bundle.rows if row.channel.casefold() != channel.casefold())
    return f"The monitor has no channel {' or '.join(unknown)}, so this went to {channel!r}." if unknown else ""
