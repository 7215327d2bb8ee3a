"""Gets each alert to each of its channels at least once: lease, send, settle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.configuration import conf
from sqlalchemy import ColumnElement, select

from airflow_timeliness.common import addresses
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, writes
from airflow_timeliness.protocol import MOST_ALERTS_PER_LEASE, AlertKind, Lease, Leased, LeasedAlert, Settle, Settled
from airflow_timeliness.rules.models import DEFAULT_CHANNEL
from airflow_timeliness.rules.parsing import parse_rule

LEASE = timedelta(seconds=100)
_FIRST_RETRY = timedelta(seconds=20)
_LONGEST_RETRY = timedelta(minutes=5)

_message = tables.message.c
_UNSENT = _message.sent_at.is_(None)


def live_channels(tx: Transaction) -> dict[str, list[str]]:
    """The channels of each monitor. One that has stopped while another runs is removed by that one's sweeps."""
    return dict(tx.db.execute(select(tables.monitor.c.dag_id, tables.monitor.c.channels)).all())


def settle_if_there_are_no_channels(tx: Transaction) -> None:
    """Then the UI is the only channel, and it shows the alerts already."""
    if not any(live_channels(tx).values()):
        tx.db.execute(tables.message.update().where(_UNSENT).values(sent_at=tx.now(), error=None))


@writes
def lease(tx: Transaction, request: Lease) -> Leased:
    """Take a channel's unsent alerts. The same token gets the same ones again, so the request can be repeated."""
    now = tx.now()
    monitors = live_channels(tx)
    known = {channel.casefold() for channels in monitors.values() for channel in channels}
    # A monitor that names no default still has to tell someone, and tells its first channel.
    fallback = DEFAULT_CHANNEL if DEFAULT_CHANNEL in known else next(iter(monitors.get(request.monitor, [])), "")
    served = [
        name
        for name in tx.db.scalars(select(_message.channel).where(_UNSENT).distinct())
        if (name if name.casefold() in known else fallback).casefold() == request.channel.casefold()
    ]
    is_ours = _message.lease_token == request.token
    is_free = _UNSENT & (_message.leased_until.is_(None) | (_message.leased_until < now) | is_ours)
    waiting = select(_message.id).where(is_free, _message.channel.in_(served))

    rows: Sequence[AnyRow] = []
    # Back-off is the channel's, not each message's: once it is tried again, everything goes, in order.
    if tx.db.scalar(waiting.where(_message.send_after <= now).limit(1)):
        ids = tx.db.scalars(waiting.order_by(_message.id).limit(MOST_ALERTS_PER_LEASE)).all()
        take = tables.message.update().where(_message.id.in_(ids), is_free)
        tx.db.execute(take.values(lease_token=request.token, leased_until=now + LEASE))
        rows = tx.db.execute(_ALERTS.where(_message.id.in_(ids), is_ours)).all()

    by_alert = defaultdict(list)
    for row in rows:
        by_alert[row.id].append(row)
    paused = airflow_tables.paused_dags(tx.db, {row.dag_id for row in rows if row.dag_id})
    instance_name = conf.get("api", "instance_name", fallback="")
    return Leased(
        airflow=f"{instance_name} ({addresses.airflow_url()})" if instance_name else addresses.airflow_url(),
        overview_url=addresses.overview_url(),
        alerts=[_leased_alert(messages, request.channel, paused) for messages in by_alert.values()],
    )


_ALERTS = (
    select(tables.alert, tables.source.c.name, tables.rule.c.body, tables.rule.c.words)
    .add_columns(_message.id.label("message_id"), _message.channel)
    .select_from(tables.message.join(tables.alert).join(tables.source))
    .join(tables.rule, tables.rule.c.id == tables.alert.c.rule_id)
    .order_by(tables.alert.c.id)
)


def _leased_alert(messages: Sequence[AnyRow], channel: str, paused_dags: set[str]) -> LeasedAlert:
    alert = messages[0]
    rule = parse_rule(alert.body)
    unknown = " or ".join(repr(row.channel) for row in messages if row.channel.casefold() != channel.casefold())
    words = f"{alert.words}: {alert.explanation}" if alert.explanation else alert.words
    return LeasedAlert(
        id=alert.id,
        source=alert.name,
        kind=alert.kind,
        deadline=alert.deadline,
        raised_at=alert.raised_at,
        summary=alert.summary,
        detail=alert.detail,
        rerouted=unknown and f"The monitor has no channel {unknown}, so this went to {channel!r}.",
        rule=f"{words} (in force until the Variable is mended)" if alert.kind == AlertKind.INVALID_RULE else words,
        timezone=rule.timezone,
        last_delivered_at=alert.last_delivered_at,
        owner=rule.owner,
        tags=list(rule.tags),
        description=rule.description,
        dag_id=alert.dag_id,
        dag_is_paused=alert.dag_id in paused_dags,
        url=addresses.source_url(alert.name),
        message_ids=[message.message_id for message in messages],
    )


@writes
def settle(tx: Transaction, request: Settle) -> Settled:
    """Note that messages were sent, or why they were not."""
    now = tx.now()
    these: list[ColumnElement[bool]] = [_message.id.in_(request.message_ids), _UNSENT]
    values: dict[str, Any] = {"attempts": _message.attempts + 1, "lease_token": None, "leased_until": None}
    if request.error is None:
        values |= {"sent_at": now, "sent_through": request.channel, "error": None}
    else:
        these.append(_message.lease_token == request.token)
        attempts = max(tx.db.scalars(select(_message.attempts).where(*these)), default=0)
        pause = min(_FIRST_RETRY * 2 ** min(attempts, 10), _LONGEST_RETRY)
        values |= {"send_after": now + pause, "error": request.error.replace("\0", "")}
    return Settled(messages=tx.db.execute(tables.message.update().where(*these).values(values)).rowcount)
