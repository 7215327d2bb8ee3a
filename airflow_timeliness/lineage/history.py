"""Turns past runs and deliveries into the lags of each step."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from airflow_timeliness.lineage.estimates import FEWEST_LAGS, Lags
from airflow_timeliness.lineage.facts import RunFacts, State
from airflow_timeliness.lineage.outline import DagOutline, Node

LOOKBACK = 30
"""So many runs or deliveries show what is usual."""


class Delivered(NamedTuple):
    at: datetime
    expected_at: datetime | None


def task_lags(dag_id: str, dag: DagOutline, runs: Sequence[RunFacts]) -> Iterator[tuple[Node, Lags]]:
    for task_id, outline in dag.tasks.items():
        finished, cut_short, waits = [], [], []
        for run in runs:
            state, started_at, ended_at, *_ = run.task(task_id)
            if started_at and ended_at and state is State.FAILED:
                cut_short.append(ended_at - started_at)
            elif started_at and ended_at and state is State.SUCCESS:
                finished.append(ended_at - started_at)
                ready_at = max([run.due_at, *filter(None, (run.task(before).ended_at for before in outline.upstream))])
                waits.append(max(started_at - ready_at, timedelta(0)))
        if len(finished) >= FEWEST_LAGS:
            yield Node("task", dag_id, task_id), Lags(finished, cut_short, median_low(waits))


def source_lags(own: Sequence[Delivered], upstreams: Sequence[Sequence[Delivered]]) -> Lags | None:
    """How long after the last of its upstreams a source came, or with none, after it was expected. Oldest first."""
    if upstreams:
        before = sorted(delivered.at for upstream in upstreams for delivered in upstream)
        latest = ((earlier.at, bisect_right(before, later.at), later.at) for earlier, later in pairwise(own))
        lags = [at - before[count - 1] for previous, count, at in latest if count and before[count - 1] > previous]
    else:
        lags = [delivered.at - delivered.expected_at for delivered in own if delivered.expected_at]
    return Lags(lags) if len(lags) >= FEWEST_LAGS else None
