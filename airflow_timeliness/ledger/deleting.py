"""Removes a source."""

from __future__ import annotations

from airflow_timeliness.ledger import airflow_tables, tables
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.rulebook import current_rule_text
from airflow_timeliness.ledger.source import source_id
from airflow_timeliness.ledger.store import Transaction, writes
from airflow_timeliness.ledger.variables import Origin
from airflow_timeliness.names import variable_key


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
