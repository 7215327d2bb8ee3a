"""Runs one check."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

from airflow_timeliness.delay.check import Check, Result
from airflow_timeliness.delay.dialects import engine_for
from airflow_timeliness.delay.in_database import DatabaseCount, count_in_database
from airflow_timeliness.delay.session import Session
from airflow_timeliness.delay.target import Target

if TYPE_CHECKING:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

    from airflow_timeliness.delay.streaming import StreamedCount


def run_check(check: Check, hook: DbApiHook, *, stream: bool = False) -> Result:
    """Count and judge. ``stream`` counts on the worker even where the database could."""
    with closing(Session(hook)) as session:
        target = Target(check, engine_for(session))
        counted: DatabaseCount | StreamedCount | None = None if stream else count_in_database(target)
        if counted is None:
            from airflow_timeliness.delay.streaming import StreamedCount

            counted = StreamedCount(target)
        totals = counted.totals
        status, reason = check.thresholds.judge(totals.count, totals.rows)
        gaps = counted.largest_gaps() if status != "pass" and totals.count else []
        return Result(check, totals, status, reason, gaps, counted.method, counted.sql)
