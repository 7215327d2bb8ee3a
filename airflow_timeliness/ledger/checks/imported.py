"""Fits the alerts of checks that came with an imported history to those that were here."""

from __future__ import annotations

from sqlalchemy import select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import AnyRow
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.protocol import AlertKind

_alert = tables.alert.c


def link_imported_failures(source: LockedSource) -> None:
    """Whatever is told of a check next closes its failure, so that each has at most one open."""
    columns = (_alert.id, _alert.check_key, _alert.kind, _alert.raised_at, _alert.closed_at, _alert.closes_id)
    query = select(*columns).where(_alert.source_id == source.id, _alert.check_key.is_not(None))
    failures: dict[str, AnyRow] = {}
    changes: dict[int, dict[str, object]] = {}
    for alert in source.tx.db.execute(query.order_by(_alert.raised_at, _alert.id)).all():
        failure = failures.pop(alert.check_key, None)
        if failure and failure.closed_at is None:
            changes[failure.id] = {"closed_at": alert.raised_at}
        if alert.kind == AlertKind.CHECK_FAILED:
            failures[alert.check_key] = alert
        elif failure and alert.closes_id is None:
            changes[alert.id] = {"closes_id": failure.id}
    source.tx.update_all(tables.alert, changes)
