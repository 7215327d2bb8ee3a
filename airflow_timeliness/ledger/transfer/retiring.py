"""Retires the rules that an imported file does not have."""

from __future__ import annotations

from sqlalchemy import select

from airflow_timeliness.common.names import POLICIES_KEY, is_valid_name
from airflow_timeliness.ledger.airflow import variables
from airflow_timeliness.ledger.airflow.variables import Origin
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lending import policies_in_force
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.rulebook import follow_variable, retire
from airflow_timeliness.ledger.transfer.contents import Contents


@reads
def rules_to_retire(tx: Transaction, contents: Contents) -> tuple[dict[str, str | None], list[str]]:
    """Their texts by source, and a sentence for each thing that the file lacks and that stays all the same."""
    kept = {listed.source for listed in contents.sources if listed.rule is not None}
    if not kept and contents.policies is None:
        raise LedgerError("The file has no rules and no policies, so pruning would retire every rule. Is it whole?")
    staying = []
    if contents.policies is None and policies_in_force(tx).entries:
        staying.append(f"{POLICIES_KEY}: The file has none, and those in force stay. To end them, add `policies: []`.")
    origins = dict(tx.db.execute(select(tables.source.c.name, tables.source.c.variable_origin)).all())
    retiring = {}
    for name in filter(is_valid_name, sorted({*origins, *variables.fingerprints(tx, origins)} - kept)):
        variable = variables.listed(tx, name)
        # This command may not have the API server's environment or backend.
        elsewhere = {origins.get(name), variable and variable.origin} - {None, Origin.DATABASE}
        if elsewhere:
            staying.append(
                f"{name}: Its rule is not in the file, but comes from the {elsewhere.pop()}. Remove it there."
            )
        elif variable:
            retiring[name] = variable.text
    return retiring, staying


@writes
def retire_rule(tx: Transaction, name: str, by: str) -> None:
    with locked(tx, name, create=True) as source:
        follow_variable(source)
        retire(source, by=by)
