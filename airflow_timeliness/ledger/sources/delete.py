"""Removes a source."""

from __future__ import annotations

from dataclasses import replace

from sqlalchemy import select

from airflow_timeliness.common.names import variable_key
from airflow_timeliness.ledger.airflow import variable_table
from airflow_timeliness.ledger.airflow.audit_log import audit
from airflow_timeliness.ledger.airflow.variables import Origin
from airflow_timeliness.ledger.alerts.messages import HAS_WAITING_MESSAGE
from airflow_timeliness.ledger.checks.failures import resolve_failures
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, batches, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lending import remember_deleted
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.problems import Problem, clear_problem
from airflow_timeliness.ledger.sources.rulebook import current_rule_text
from airflow_timeliness.schedule.outage import Ending


def remove(tx: Transaction, name: str, *, by: str) -> None:
    """With its history, skips and alerts, and its Variable, from which the next sweep would make it again."""
    if current_rule_text(tx, name).origin is Origin.ENVIRONMENT:
        raise LedgerError(f"The rule of {name!r} comes from the environment. Remove it there first.")
    with locked(tx, name) as source:
        resolve_failures(source, "The source was deleted")
        for problem in Problem:
            clear_problem(source, problem, why="was deleted")
        source.state = replace(source.state.ending_outage(Ending.DELETED, source.now, source.skips), due=None)
    _let_unsent_alerts_outlive(tx, source.id)
    tx.db.execute(tables.source.delete().where(tables.source.c.id == source.id))
    tx.db.execute(tables.unread.delete().where(tables.unread.c.source_id == source.id))
    remember_deleted(tx, name, source.state.rule.target)
    variable_table.delete_variable(tx.db, variable_key(name))
    audit(tx, "source_deleted", by, source=name)


delete_source = writes(remove)


def _let_unsent_alerts_outlive(tx: Transaction, source_id: int) -> None:
    """Keep them, their rules, and the earlier alerts that say what their channels have heard."""
    alert = tables.alert.c
    its = select(alert.id, alert.rule_id, alert.outage_id, alert.closes_id).where(alert.source_id == source_id)
    unsent = tx.db.execute(its.where(HAS_WAITING_MESSAGE)).all()
    for batch in batches(unsent):
        of_outages = alert.outage_id.in_({row.outage_id for row in batch})
        kept = [*batch, *tx.db.execute(its.where(of_outages | alert.id.in_({row.closes_id for row in batch})))]
        these = tables.alert.update().where(alert.id.in_({row.id for row in kept}))
        tx.db.execute(these.where(alert.closed_at.is_(None)).values(closed_at=tx.now()))
        tx.db.execute(these.values(source_id=None))
        rules = tables.rule.update().where(tables.rule.c.id.in_({row.rule_id for row in kept}))
        tx.db.execute(rules.values(source_id=None))
