"""The spans from a missed deadline to whatever ended the wait."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.protocol import AlertKind
from airflow_timeliness.schedule.terms import Status


class Outage(NamedTuple):
    source_id: int
    starts_at: datetime
    ends_at: datetime | None
    """None while it lasts."""


def outages_between(
    tx: Transaction, start: datetime, end: datetime, of_source: int | None = None, as_of: datetime | None = None
) -> Iterator[Outage]:
    """Those that overlap the period, in no order. Alerts alone would miss what was imported or never swept."""
    delivery, alert, source = tables.delivery.c, tables.alert.c, tables.source.c
    is_delayed = delivery.status == Status.DELAYED.value
    if as_of is not None:
        # A later delivery shows that an outage was open at the moment. One that was imported later shows nothing.
        is_delayed &= ~(
            delivery.imported & (delivery.recorded_at > as_of) & (delivery.recorded_at > delivery.delivered_at)
        )
    ended_by_delivery = select(delivery.source_id, delivery.deadline, delivery.delivered_at).where(
        is_delayed, delivery.delivered_at >= start, delivery.deadline < end
    )
    has_delivery = exists().where(
        delivery.source_id == alert.source_id,
        delivery.delivered_at.between(alert.deadline, alert.closed_at),
        is_delayed,
    )
    ended_by_skip_or_rule = select(alert.source_id, alert.deadline, alert.closed_at).where(
        alert.kind == AlertKind.MISSED.value, alert.closed_at >= start, alert.deadline < end, ~has_delivery
    )
    for query in (ended_by_delivery, ended_by_skip_or_rule):
        wanted = query if of_source is None else query.where(query.selected_columns.source_id == of_source)
        yield from (Outage(*row) for row in tx.db.execute(wanted))

    lasting = select(source.id, source.deadline).where(source.deadline < min(end, tx.now()))
    for source_id, deadline in tx.db.execute(lasting if of_source is None else lasting.where(source.id == of_source)):
        yield Outage(source_id, deadline, None)
