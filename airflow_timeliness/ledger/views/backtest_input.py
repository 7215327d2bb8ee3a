"""What a backtest needs of a source."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import select

from airflow_timeliness.common.names import variable_key
from airflow_timeliness.common.text import digest
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads
from airflow_timeliness.ledger.sources.lock import source_id
from airflow_timeliness.ledger.sources.rulebook import current_rule_text, rule_reader
from airflow_timeliness.ledger.sources.source import skips_of
from airflow_timeliness.ledger.sources.stored_state import latest_arrivals
from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.rules.parsing import stored_rule
from airflow_timeliness.schedule.terms import Arrival, Skip


@dataclass(frozen=True)
class Recorded:
    arrivals: list[Arrival]
    skips: list[Skip]


@reads
def recorded(tx: Transaction, name: str, limit: int) -> Recorded:
    """The latest deliveries of every run type, as the rule that is tested decides which to ignore."""
    of_source = source_id(tx, name)
    return Recorded(
        skips=skips_of(tx, [of_source])[of_source], arrivals=latest_arrivals(tx, of_source, Learned(), limit)
    )


@reads
def stated_rule(tx: Transaction, name: str) -> Rule | None:
    """The source's Variable, also before the monitor has seen it, or the one that it saw where this process cannot."""
    if (text := current_rule_text(tx, name).text) is not None:
        try:
            return rule_reader(tx, name)(text)
        except ValueError as error:
            raise ValueError(f"Variable {variable_key(name)!r}: {error}") from None
    source, rule = tables.source.c, tables.rule.c
    in_force = select(rule.body).where(
        rule.id == source.rule_id,
        rule.has_variable | source.lent_digest.is_not(None),
        source.name_digest == digest(name),
    )
    body = tx.db.scalar(in_force)
    return stored_rule(body) if body else None
