"""Runs one check."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

from airflow_timeliness.delay.check import Check, Result
from airflow_timeliness.delay.count.in_database import DatabaseCount, count_in_database
from airflow_timeliness.delay.count.series import Series
from airflow_timeliness.delay.dialects import engine_for
from airflow_timeliness.sql.session import Session

if TYPE_CHECKING:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

    from airflow_timeliness.delay.count.streaming import StreamedCount


def run_check(check: Check, hook: DbApiHook, *, stream: bool = False) -> Result:
    """Count and judge. ``stream`` counts on the worker even where the database could."""
    with closing(Session(hook)) as session:
        series = Series(check, engine_for(session))
        counted: DatabaseCount | StreamedCount | None = None if stream else count_in_database(series)
        if counted is None:
            from airflow_timeliness.delay.count.streaming import StreamedCount

            counted = StreamedCount(series)
        totals = counted.totals
        status, reason = check.thresholds.judge(totals.count, totals.rows)
        gaps = counted.largest_gaps() if status != "pass" and totals.count else []
        return Result(check, totals, status, reason, gaps, counted.method, counted.sql)
