"""Checks a file of rules with no database, as a repository's CI does."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import IO

from airflow_timeliness.common.names import POLICIES_KEY, dag_of_source
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lending import layers_for
from airflow_timeliness.ledger.sources.validation import Finding
from airflow_timeliness.ledger.transfer.contents import contents_of
from airflow_timeliness.rules.layers import OWN, Layer, merge
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.parsing import RuleError, keys_of
from airflow_timeliness.rules.policies import Policies, Subject, parse_policies


def check_file(file: IO[bytes]) -> list[Finding]:
    """Every fault is reported, not only the first."""
    faults: list[LedgerError] = []
    contents = contents_of(file, on_error=faults.append)
    findings = [Finding("", "error", str(fault)) for fault in faults]
    policies = parse_policies(contents.policies) if contents.policies else Policies()
    if contents.policies:
        findings.append(Finding(POLICIES_KEY, "ok", "The policies are valid."))
    for listed in contents.sources:
        if listed.rule is None:
            continue
        try:
            findings.append(Finding(listed.source, "ok", _rule(listed.source, listed.rule, policies).in_words()))
        except RuleError as error:
            findings.append(Finding(listed.source, "error", str(listed.place.error(error))))
    return findings


def _rule(name: str, text: str, policies: Policies) -> Rule:
    """Only Airflow knows a DAG's tags, which names are assets and what makes them. A rule passes if it may be valid."""
    own, dag_id = Layer(OWN, keys_of(text)), dag_of_source(name)
    plain = Subject(name, dag_id)
    with suppress(RuleError):
        return merge([*layers_for(policies, plain), own]).rule
    tags = [entry.match.dag_tags.exact for entry in policies.entries if entry.match.dag_tags.exact]
    tags.append(frozenset().union(*tags))
    if dag_id:
        others = [Subject(name, dag_id, its_tags) for its_tags in tags]
    else:
        # A pattern matches its own text, so it can stand for the DAG.
        makers: list[Mapping[str, Collection[str]]] = [{"": its_tags} for its_tags in tags]
        makers += [dict.fromkeys(entry.match.dags.exact, ()) for entry in policies.entries if entry.match.dags.exact]
        others = [Subject(name, asset=name, made_by=dags) for dags in makers]
    for subject in others:
        with suppress(RuleError):
            return merge([*layers_for(policies, subject), own]).rule
    return merge([*layers_for(policies, plain), own]).rule
