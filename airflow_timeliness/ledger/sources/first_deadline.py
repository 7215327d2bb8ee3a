"""Gives a source that follows a DAG, and has nothing to learn from yet, a deadline from the DAG's schedule."""

from __future__ import annotations

from airflow_timeliness.ledger.airflow.timetables import next_two_runs
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.rules.targets import DagTarget, target_of


def expect_first_run(source: LockedSource) -> None:
    """Not of a single task or an asset, which a healthy DAG may leave out for any number of runs."""
    rule, stored, target = source.state.rule, source.stored, source.state.rule.target
    if not source.state.has_nothing_to_learn_from():
        return
    if source.state.due and target != target_of(stored["asset"], stored["followed_dag"], stored["followed_task"]):
        source.state = source.state.expecting_nothing(source.now, source.skips)
    if source.state.due or source.columns["lacks_past"] or "scheduled" in rule.ignore_runs:
        return
    if isinstance(target, DagTarget) and (runs := next_two_runs(source.tx.db, target.dag_id, source.now)):
        source.state = source.state.expecting_runs(*runs, source.skips)
