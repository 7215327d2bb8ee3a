"""Gives a source its first Variable."""

from __future__ import annotations

from airflow_timeliness.common.names import checked_name
from airflow_timeliness.ledger.airflow import teams
from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.sources.delete import remove
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.rulebook import NO_VERSION, write_rule


@writes
def add_rule(
    tx: Transaction, name: str, text: str, *, by: str, team: str | None = None, instead_of: str | None = None
) -> None:
    """Raises a ``Conflict`` if it has one. ``instead_of`` is a source that a Variable with a faulty key has made."""
    if instead_of is not None:
        # First, as MySQL cannot tell two keys apart by a space at the end.
        remove(tx, instead_of, by=by)
    with locked(tx, checked_name(name), create=True) as source:
        write_rule(source, text, by=by, replaces=NO_VERSION)
    if team:
        teams.assign(tx, source.name, team)
