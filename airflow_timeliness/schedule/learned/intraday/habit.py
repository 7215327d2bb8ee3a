"""Decides whether several deliveries a day are a source's habit."""

from __future__ import annotations

from itertools import pairwise

from airflow_timeliness.schedule.learned.dag_schedule import DagSchedule
from airflow_timeliness.schedule.learned.daily.log import DateLog
from airflow_timeliness.schedule.learned.units import DAY_SECONDS, HOUR_SECONDS, OBSERVATIONS_NEEDED

_BURST_SECONDS = 50 * 60
"""A date whose deliveries all lie this close together has had one. Two hourly ones are further apart."""
_RUN_BURST_SECONDS = 4 * HOUR_SECONDS
"""The same for those of a single run, such as a slow mapped task's. A run that goes on longer may have a rhythm."""
_MANY_A_DATE = 4
_RECENT_DATES = 10
_USUAL_SHARE = 0.8
"""A second delivery on one date in three reaches this share of the recent dates about once a year."""
_LONGEST_PERIOD = 20 * HOUR_SECONDS


def is_intraday(dates: DateLog, dag: DagSchedule, *, was: bool) -> bool:
    """It takes more to begin the habit than to keep it, so that a source on the border does not flip back and forth."""
    several = had_several(dates)
    recent = [wall // DAY_SECONDS for wall in dates.lasts[-_RECENT_DATES:]]
    # The latest date may have more to come, so it cannot be one of the three that end the habit.
    has_stopped = len(several) > OBSERVATIONS_NEEDED and not any(several[-OBSERVATIONS_NEEDED - 1 :])
    if has_stopped or sum(later - earlier > 7 for earlier, later in pairwise(recent)) > 1:
        return False
    if was or (dag.every_run_delivers() and dag.period < _LONGEST_PERIOD):
        return True
    if len(several) < OBSERVATIONS_NEEDED:
        return False
    latest = slice(-OBSERVATIONS_NEEDED, None)
    has_many = all(several[latest]) and min(dates.counts[latest]) >= _MANY_A_DATE
    return has_many or sum(several) >= _USUAL_SHARE * len(several)


def had_several(dates: DateLog) -> list[bool]:
    """For each recent date, whether it had more than one delivery or burst."""
    recent = zip(dates.spans[-_RECENT_DATES:], dates.counts[-_RECENT_DATES:], strict=True)
    return [span > (_BURST_SECONDS if count > 1 else _RUN_BURST_SECONDS) for span, count in recent]
