"""How the DAGs and sources stand at one moment, and how long their work has taken before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from airflow_timeliness.lineage.cause import CauseKind
from airflow_timeliness.lineage.estimates import Lags
from airflow_timeliness.lineage.outline import Node
from airflow_timeliness.schedule.terms import has_passed


class State(StrEnum):
    """What Airflow's states of tasks and runs come down to. A mapped task has the first that an instance has."""

    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    RETRYING = "retrying"
    RUNNING = "running"
    QUEUED = "queued"
    PENDING = "pending"
    SUCCESS = "success"
    SKIPPED = "skipped"


class TaskFacts(NamedTuple):
    state: State = State.PENDING
    started_at: datetime | None = None
    """While it is queued, since when."""
    ended_at: datetime | None = None
    map_index: int = -1
    is_partly_through: bool = False
    """Other instances of it have succeeded or were skipped."""


@dataclass(frozen=True)
class RunFacts:
    run_id: str
    due_at: datetime
    tasks: Mapping[str, TaskFacts]
    """With the run's own state under ``WHOLE_RUN``."""
    run_type: str = "scheduled"

    def task(self, task_id: str) -> TaskFacts:
        return self.tasks.get(task_id) or TaskFacts()


@dataclass(frozen=True)
class DagFacts:
    halt: CauseKind | None = None
    next_run_at: datetime | None = None
    runs: Sequence[RunFacts] = ()
    """The latest few, newest first."""
    arrived: Mapping[Node, datetime] = field(default_factory=dict)
    """The assets and aliases that have come for its next run."""

    @property
    def is_started_from_outside(self) -> bool:
        """As a habit, so that its schedule does not say when it will next run."""
        return sum(run.run_type in ("manual", "operator_triggered") for run in self.runs) > 1

    @cached_property
    def last_worked_at(self) -> datetime | None:
        return max((task.ended_at for run in self.runs for task in run.tasks.values() if task.ended_at), default=None)

    def successes(self, task_id: str) -> list[datetime]:
        """Newest first."""
        tries = (run.task(task_id) for run in self.runs)
        return sorted((task.ended_at for task in tries if task.state is State.SUCCESS and task.ended_at), reverse=True)


@dataclass(frozen=True)
class SourceFacts:
    expected_at: datetime | None = None
    deadline: datetime | None = None
    recorded: Sequence[datetime] = ()
    """When its last two deliveries were reported, newest first."""
    ignore_runs: Sequence[str] = ()

    def is_overdue(self, now: datetime) -> bool:
        return self.deadline is not None and has_passed(self.deadline, now)


@dataclass(frozen=True)
class Facts:
    now: datetime
    dags: Mapping[str, DagFacts]
    sources: Mapping[str, SourceFacts]
    lags: Mapping[Node, Lags]
    """Of a task, from its start to its end. Of a source that no task delivers, see ``history.source_lags``."""

    def dag(self, dag_id: str) -> DagFacts:
        return self.dags.get(dag_id) or DagFacts(halt=CauseKind.REMOVED)

    def source(self, name: str) -> SourceFacts:
        return self.sources.get(name) or SourceFacts()
