"""Makes a row of each result that a task reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from airflow_timeliness.common.text import digest
from airflow_timeliness.ledger.checks.result import CheckResult

TASK_COLUMNS = ("dag_id", "run_id", "task_id", "map_index")


def check_runs(
    results: Sequence[dict[str, Any]], task: Mapping[str, Any], request_digest: str, ran_at: datetime
) -> list[dict[str, Any]]:
    """Their rows, but for the source's id. From run to run, a check is known by its task and its name."""
    origin = {name: task.get(name) for name in TASK_COLUMNS}
    namesakes: Counter[str] = Counter()
    rows = []
    for sent in results:
        result = CheckResult.read(sent)
        namesakes[result.name] += 1
        key = task_prefix(task) + digest(repr((result.name, namesakes[result.name])))[:16]
        facts = {"request_digest": request_digest, "ran_at": ran_at, "status": result.status, "gap_count": result.count}
        rows.append(origin | facts | {"check_key": key, "result": sent})
    return rows


def task_prefix(task: Mapping[str, Any]) -> str:
    """What the keys of one task's checks start with. Migration 0002 makes the same keys."""
    return digest(repr((task.get("dag_id"), task.get("task_id"), task.get("map_index"))))[:16]
