"""Checks every rule, and looks for the slips that leave a valid rule watching nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select

from airflow_timeliness.common.names import POLICIES_KEY, VARIABLE_PREFIX
from airflow_timeliness.common.text import did_you_mean
from airflow_timeliness.ledger.airflow import variable_table, variables
from airflow_timeliness.ledger.airflow.secrets_backend import NoAnswer
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lending import lent_to
from airflow_timeliness.ledger.sources.policies import policies_text
from airflow_timeliness.ledger.sources.rulebook import rule_of
from airflow_timeliness.ledger.sources.unknown_names import unknown_in_policies, unknown_in_rules
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.policies import parse_policies

# Finding similar names compares each silent source with every other one.
_MOST_SUGGESTIONS = 200


@dataclass(frozen=True)
class Finding:
    source: str
    level: Literal["ok", "warning", "error"]
    message: str


@reads
def validate_rules(tx: Transaction) -> list[Finding]:
    source = tables.source.c
    known = {row.name: row for row in tx.db.execute(select(source.name, source.variable_origin, source.outcomes))}
    findings = [*_misspelt_keys(tx), *_of_policies(tx)]
    rules: dict[str, Rule] = {}
    for name in sorted({*known, *variables.fingerprints(tx, known)}):
        try:
            if variable := variables.find(tx, name, known[name].variable_origin if name in known else None):
                rules[name] = rule_of(name, variable, lent_to(tx, name, has_variable=True))
        except NoAnswer:
            findings.append(Finding(name, "warning", "The secrets backend that holds its rule does not answer."))
        except ValueError as error:
            findings.append(Finding(name, "error", str(error)))

    delivering = {name for name, row in known.items() if row.outcomes}
    silent = [name for name, rule in rules.items() if name not in delivering and rule.enabled]
    for position, name in enumerate(silent):
        hint = did_you_mean(name, delivering) if position < _MOST_SUGGESTIONS else ""
        findings.append(Finding(name, "warning", f"It has a rule but has never had a delivery.{hint}"))
    findings += [Finding(name, "warning", problem) for name, problem in unknown_in_rules(tx, rules)]
    flagged = {finding.source for finding in findings}
    findings += [Finding(name, "ok", rule.in_words()) for name, rule in rules.items() if name not in flagged]
    return sorted(findings, key=lambda finding: finding.source)


def _misspelt_keys(tx: Transaction) -> Iterator[Finding]:
    for start in ("timeliness", "Timeliness", "TIMELINESS"):
        for key in variable_table.stored_variables(tx.db, start):
            if key.startswith(start) and not key.startswith(VARIABLE_PREFIX) and key != POLICIES_KEY:
                advice = f"The key of a rule starts with {VARIABLE_PREFIX!r}: lower case, two underscores."
                yield Finding(key, "warning", f"This Variable is not read. {advice}")


def _of_policies(tx: Transaction) -> list[Finding]:
    try:
        policies = parse_policies(policies_text(tx) or "[]")
    except (LedgerError, ValueError) as error:
        return [Finding(POLICIES_KEY, "error", str(error))]
    return [Finding(POLICIES_KEY, "warning", problem) for problem in unknown_in_policies(tx, policies)]
