"""Removes a source."""

from __future__ import annotations

from airflow_timeliness.common.names import variable_key
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.airflow.variables import Origin
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import source_id
from airflow_timeliness.ledger.sources.rulebook import current_rule_text


@writes
def delete_source(tx: Transaction, name: str, *, by: str) -> None:
    """With its history, skips and alerts, and its Variable, from which the next sweep would make it again."""
    doomed = source_id(tx, name)
    rule = current_rule_text(tx, name)
    if rule.origin is Origin.ENVIRONMENT:
        raise LedgerError(f"The rule of {name!r} comes from the environment. Remove it there first.")
    tx.db.execute(tables.source.delete().where(tables.source.c.id == doomed))
    airflow_tables.delete_variable(tx.db, variable_key(name))
    airflow_tables.audit(tx, "source_deleted", by, source=name)
