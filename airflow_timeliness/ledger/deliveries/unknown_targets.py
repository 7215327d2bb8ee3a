"""Reports a rule that names an asset, a DAG or a task that Airflow has never known. One that goes later just misses."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import exists, select

from airflow_timeliness.ledger.airflow.targets import unknown_targets
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.following import followed
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.problems import Problem, clear_problem, report_problem
from airflow_timeliness.rules.targets import AssetTarget

# A rule may be deployed a little before the DAG that it names.
_TIME_TO_APPEAR = timedelta(minutes=30)
_source, _problem = tables.source.c, tables.problem.c
_IS_REPORTED = exists().where(_problem.source_id == _source.id, _problem.kind == Problem.UNKNOWN_NAME.value)
_UNKNOWN = (
    select(_source.name, _source.asset, _source.followed_dag, _source.followed_task)
    .add_columns(_source.target_unknown_since.label("since"), _IS_REPORTED.label("is_reported"))
    .join(tables.rule, tables.rule.c.id == _source.rule_id)
    .where(_source.target_unknown_since.is_not(None), tables.rule.c.enabled)
)


@reads
def targets_to_check(tx: Transaction, due: Collection[str]) -> list[str]:
    """The sources whose target has appeared, and those whose target it is time to report."""
    sources = tx.db.execute(_UNKNOWN).mappings().all()
    if not sources:
        return []
    unknown = unknown_targets(tx.db, set(filter(None, map(followed, sources))), hints=False)
    return [
        source["name"]
        for source in sources
        if followed(source) not in unknown
        or (not source["is_reported"] and (source["name"] in due or tx.now() - source["since"] > _TIME_TO_APPEAR))
    ]


@writes
def check_target(tx: Transaction, name: str) -> None:
    with locked(tx, name) as source:
        target = followed(source.columns)
        # Everybody who sees the source sees this text, so it names no DAG or task that Airflow may hide from them.
        if target and (unknown := unknown_targets(tx.db, [target], hints=isinstance(target, AssetTarget))):
            about = source.columns["asset"] or repr(target)
            report_problem(source, Problem.UNKNOWN_NAME, f"{unknown[target]} Nothing can deliver it.", about=about)
        else:
            clear_problem(source, Problem.UNKNOWN_NAME)
            source.columns["target_unknown_since"] = None
