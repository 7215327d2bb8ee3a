"""Fills in what a check takes from its DAG run."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

import pendulum

from airflow_timeliness.delay.check import Check
from airflow_timeliness.delay.spec.placeholders import expand_dates
from airflow_timeliness.delay.window import DATA_INTERVAL
from airflow_timeliness.sql.errors import CheckError

if TYPE_CHECKING:
    from airflow.sdk import DAG
    from airflow.sdk.types import DagRunProtocol


def for_run(check: Check, dag: DAG, run: DagRunProtocol) -> Check:
    # A run over a data interval is meant to start at its end.
    scheduled = (run.data_interval_end or run.logical_date or run.run_after).astimezone(_schedule_zone(dag))
    filters = tuple(_expanded(sql, scheduled, f"{check.name}: filter") for sql in check.filters)
    window, window_zone = check.window, None
    if isinstance(window, tuple):
        # What a placeholder writes must be read in the zone that it was written in.
        local = scheduled.astimezone(check.clock.zone) if check.clock.timezone else scheduled
        start, end = (_expanded(text, local, f"{check.name}: window") for text in window)
        if (start, end) != window:
            window, window_zone = (start, end), local.tzinfo
    elif window == DATA_INTERVAL:
        if not (run.data_interval_start and run.data_interval_end and run.data_interval_start < run.data_interval_end):
            raise CheckError(
                f"{check.name}: window: this run's data interval is missing or empty, as it is by default under a cron "
                "schedule. Give (start, end) instead, such as "
                '("{{ dag_run.run_after - macros.timedelta(days=1) }}", "{{ dag_run.run_after }}")'
            )
        window = run.data_interval_start.isoformat(), run.data_interval_end.isoformat()
    return replace(check, filters=filters, window=window, window_zone=window_zone)


def _expanded(text: str, scheduled: datetime, where: str) -> str:
    try:
        return expand_dates(text, scheduled)
    except CheckError as error:
        raise CheckError(f"{where}: {error}") from None


def _schedule_zone(dag: DAG) -> tzinfo:
    """A timetable may have a zone of its own, while the DAG's comes from its ``start_date``."""
    timetable = getattr(dag.timetable, "timetable", dag.timetable)  # That of an AssetOrTimeSchedule.
    # The timetables of `airflow.timetables` keep private what those of the task SDK show.
    timetable = getattr(timetable, "timetables", getattr(timetable, "_timetables", [timetable]))[0]
    zone = getattr(timetable, "timezone", getattr(timetable, "_timezone", None)) or dag.timezone
    return pendulum.timezone(zone) if isinstance(zone, str) else zone
