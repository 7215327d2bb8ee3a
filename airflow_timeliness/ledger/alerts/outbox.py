"""Hands a channel its waiting messages. The monitor sends them and then settles each, so each goes at least once."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from airflow.configuration import conf
from sqlalchemy import select

from airflow_timeliness.common import addresses
from airflow_timeliness.ledger.alerts.contents import contents_of
from airflow_timeliness.ledger.alerts.grouping import Bundle, bundled, subjects_of
from airflow_timeliness.ledger.alerts.messages import IS_SET_ASIDE, IS_WAITING, LEASE, Omission
from airflow_timeliness.ledger.alerts.monitors import names_served
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, writes
from airflow_timeliness.protocol import MOST_ALERTS_PER_LEASE, Lease, Leased

# Keeps a request short when thousands of alerts need no message. The next lease goes on with them.
_MOST_PAGES = 10

_message = tables.message.c
_ROWS = (
    select(tables.alert, _message.id.label("message_id"), IS_SET_ASIDE.label("is_set_aside"))
    .add_columns(*(column for column in _message if column.name not in tables.alert.c))
    .join_from(tables.message, tables.alert)
    .order_by(_message.id)
    .limit(MOST_ALERTS_PER_LEASE)
)


@writes
def lease(tx: Transaction, request: Lease) -> Leased:
    """The same token gets the same messages again, so the request can be repeated."""
    served = names_served(tx, request)
    now = tx.now()
    bundles: list[Bundle] = []
    for _ in range(_MOST_PAGES):
        bundles, omitted = bundled(tx, _due(tx, served, request, now), request)
        for why in Omission:
            ids = [message_id for message_id, reason in omitted.items() if reason is why]
            _update(tx, ids, sent_at=now, sent_through=request.channel, omitted=why.value, error=None)
        if bundles or not omitted:
            break
    ids = [row.message_id for bundle in bundles for row in bundle.rows]
    _update(tx, ids, lease_token=request.token, leased_until=now + LEASE)

    instance_name = conf.get("api", "instance_name", fallback="")
    return Leased(
        airflow=f"{instance_name} ({addresses.airflow_url()})" if instance_name else addresses.airflow_url(),
        overview_url=addresses.overview_url(),
        alerts=contents_of(tx, _in_sending_order(bundles), request),
    )


def _due(tx: Transaction, served: Sequence[str], request: Lease, now: datetime) -> list[AnyRow]:
    wanted = _ROWS.where(IS_WAITING, _message.channel.in_(served), ~IS_SET_ASIDE | (_message.send_after <= now))
    free = []
    with_another_monitor: set[str] = set()
    for row in tx.db.execute(wanted).all():
        is_leased = row.leased_until and row.leased_until >= now and row.lease_token != request.token
        if is_leased or not with_another_monitor.isdisjoint(subjects_of(row, request.group)):
            with_another_monitor.update(subjects_of(row, request.group))
        else:
            free.append(row)
    # The pause after a failure is the channel's, not each message's: once it is tried again, everything goes.
    return free if any(row.send_after <= now for row in free) else []


def _in_sending_order(bundles: Sequence[Bundle]) -> list[Bundle]:
    """Oldest first, except that a few messages that fail slowly must not use up every run."""
    last_ranks: dict[str, tuple[bool, int]] = {}
    ranked = []
    for bundle in bundles:
        is_refused = all(row.refusals for row in bundle.rows)
        own_rank = (is_refused, -max(row.passed_over for row in bundle.rows))
        rank = max([own_rank, *(last_ranks[subject] for subject in bundle.subjects if subject in last_ranks)])
        last_ranks.update(dict.fromkeys(bundle.subjects, rank))
        ranked.append((rank, bundle))
    return [bundle for _, bundle in sorted(ranked, key=lambda pair: pair[0])]


def _update(tx: Transaction, ids: Sequence[int], **values: object) -> None:
    if ids:
        tx.db.execute(tables.message.update().where(_message.id.in_(ids), IS_WAITING).values(values))
