"""Drops history that is older than the retention period, a bounded amount at each sweep."""

from __future__ import annotations

from sqlalchemy import ColumnElement, Table, exists, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, batches, writes
from airflow_timeliness.ledger.sources.lock import LONGEST_REACH

_MOST_ROWS_PER_TABLE = 20_000


@writes
def prune(tx: Transaction) -> None:
    horizon = tx.now() - tx.ledger.retention
    delivery, past, alert, message = tables.delivery.c, tables.past_standing.c, tables.alert.c, tables.message.c

    # However old, a source keeps its last delivery, and the last one that counted.
    later = tables.delivery.alias("later").c
    has_later = exists().where(later.source_id == delivery.source_id, later.delivered_at > delivery.delivered_at)
    source = tables.source.c
    counted_last = exists().where(source.id == delivery.source_id, source.last_delivered_at == delivery.delivered_at)
    _delete(tx, tables.delivery, delivery.delivered_at < horizon, has_later, ~counted_last)

    _delete(tx, tables.past_standing, past.reach.in_(range(LONGEST_REACH + 1)), past.valid_until < horizon)
    _delete(tx, tables.skip, tables.skip.c.ends_at < horizon)
    unsent = exists().where(message.alert_id == alert.id, message.sent_at.is_(None))
    _delete(tx, tables.alert, alert.closed_at < horizon, ~unsent)


def _delete(tx: Transaction, table: Table, *conditions: ColumnElement[bool]) -> None:
    ids = tx.db.scalars(select(table.c.id).where(*conditions).limit(_MOST_ROWS_PER_TABLE)).all()
    for batch in batches(sorted(ids)):
        tx.db.execute(table.delete().where(table.c.id.in_(batch)))
