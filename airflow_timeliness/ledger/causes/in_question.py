"""Picks the sources that a sweep has reason to look at, by going downstream from whatever is not at rest."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from sqlalchemy import bindparam, select

from airflow_timeliness.ledger.airflow import dag_states
from airflow_timeliness.ledger.causes.atlas import Atlas
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.lineage.outline import Node
from airflow_timeliness.lineage.walk import Walk
from airflow_timeliness.schedule.terms import has_passed

_source = tables.source.c
_OVERDUE = select(_source.name).where(has_passed(_source.deadline, bindparam("now")))


@dataclass(frozen=True)
class Seen:
    """What the last look covered."""

    atlas: Atlas | None = None
    newest_run: int | None = None
    busy_dags: Collection[str] = ()
    calm_until: Mapping[str, datetime] = field(default_factory=dict)
    """When to look again at each source with ``depends_on``, which can come to be at risk while no DAG runs."""

    def next_look(self, tx: Transaction, atlas: Atlas, now: datetime) -> tuple[set[str], Self]:
        """The sources in question, and what will have been seen after them."""
        newest_run = dag_states.newest_run(tx.db)
        busy = dag_states.busy_dags(tx.db, newest_run if self.newest_run is None else self.newest_run)
        # A run that was busy at the last look may have failed since.
        restless = [Node("dag", id_) for id_ in {*busy, *self.busy_dags, *dag_states.stalled_dags(tx.db, now)}]
        overdue = tx.db.scalars(_OVERDUE, {"now": now})
        names = set(atlas.graph.sources_downstream([*restless, *(Node("source", name) for name in overdue)]))
        names.update(name for name, until in self.calm_until.items() if until <= now and name in atlas.watched)
        if atlas is not self.atlas:
            old_rules = {source.rule_id for source in self.atlas.watched.values()} if self.atlas else set()
            names.update(name for name, source in atlas.watched.items() if source.rule_id not in old_rules)
        connected = {name for name in names if not atlas.graph.is_alone(name)}
        return connected, replace(self, atlas=atlas, newest_run=newest_run, busy_dags=busy)

    def after(self, walk: Walk, names: Collection[str]) -> Self:
        sources = walk.graph.sources
        calm_until = {name: until for name, until in self.calm_until.items() if name in sources and name not in names}
        for name in names:
            deadline = walk.facts.source(name).deadline
            if sources[name].depends_on and deadline:
                eta = walk.prospect(name).eta
                calm_until[name] = walk.now + (deadline - (eta.early if eta else deadline)) / 2
        return replace(self, calm_until=calm_until)
