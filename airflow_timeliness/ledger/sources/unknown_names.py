"""The channels, assets, DAGs and tasks that rules name and that do not exist here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from sqlalchemy import select

from airflow_timeliness.common.text import did_you_mean, items, quoted
from airflow_timeliness.ledger.airflow.targets import unknown_targets
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.rules.models import DEFAULT_CHANNEL, Rule
from airflow_timeliness.rules.policies import Patterns, Policies
from airflow_timeliness.rules.targets import AssetTarget, DagTarget, Target


def unknown_in_rules(tx: Transaction, rules: Mapping[str, Rule]) -> list[tuple[str, str]]:
    """A source's name and a sentence, for each."""
    unknown = _unknown_targets(tx, {rule.target for rule in rules.values() if rule.target})
    unknown_channels = _channel_check(tx)
    found = []
    for name, rule in rules.items():
        problems = [unknown[rule.target]] if rule.target in unknown else []
        problems += unknown_channels("notify", rule.notify)
        problems += unknown_channels("escalate", rule.escalate.notify if rule.escalate else ())
        found += [(name, problem) for problem in problems]
    return found


def unknown_in_policies(tx: Transaction, policies: Policies) -> list[str]:
    """A pattern with a wildcard names nothing, and may well match nothing yet."""
    named: dict[int, list[Target]] = {
        entry.number: [*map(DagTarget, _names(entry.match.dags)), *map(AssetTarget, _names(entry.match.assets))]
        for entry in policies.entries
    }
    unknown = _unknown_targets(tx, {target for targets in named.values() for target in targets})
    unknown_channels = _channel_check(tx)
    found = []
    for entry in policies.entries:
        escalate = entry.rule.get("escalate")
        problems = [unknown[target] for target in named[entry.number] if target in unknown]
        problems += unknown_channels("notify", items(entry.rule.get("notify") or ()))
        if isinstance(escalate, Mapping):
            problems += unknown_channels("escalate", items(escalate.get("notify") or ()))
        found += [f"Entry {entry.number}, {problem}" for problem in problems]
    return found


def _names(patterns: Patterns) -> list[str]:
    return sorted(pattern for pattern in patterns.exact if not {"*", "?"} & set(pattern))


def _unknown_targets(tx: Transaction, targets: set[Target]) -> dict[Target, str]:
    """To a user, a DAG that Airflow hides from them looks like one that does not exist."""
    unknown: dict[Target, str] = {}
    if reader := tx.ledger.reader:
        for target in targets:
            if not isinstance(target, AssetTarget) and target.dag_id not in reader.dags:
                hint = did_you_mean(target.dag_id, reader.dags)
                unknown[target] = f"dag: Airflow knows no DAG {quoted(target.dag_id)} that you may read.{hint}"
    return unknown | unknown_targets(tx.db, targets - unknown.keys())


def _channel_check(tx: Transaction) -> Callable[[str, Iterable[object]], list[str]]:
    """Until a monitor has run, no channel is known to be missing."""
    monitors = tx.db.scalars(select(tables.monitor.c.channels)).all()
    known = {DEFAULT_CHANNEL} | {channel.casefold() for channels in monitors for channel in channels}
    hint = cache(lambda channel: did_you_mean(channel, known))

    def unknown_channels(key: str, channels: Iterable[object]) -> list[str]:
        missing = [str(channel) for channel in channels if monitors and str(channel).casefold() not in known]
        return [f"{key}: The monitor has no channel {channel!r}.{hint(channel)}" for channel in missing]

    return unknown_channels
