"""A date log as arrays, with each entry placed on the date that it belongs to."""

from __future__ import annotations

import cmath
import math
from functools import lru_cache
from statistics import median

import numpy as np

from airflow_timeliness.schedule.learned.daily.log import DateLog
from airflow_timeliness.schedule.learned.units import DAY_SECONDS, HOUR_SECONDS, Flags, Ints, middle

_RECENT_DATES = 15
_LEAST_REACH_EARLY = 3 * HOUR_SECONDS
_LEAST_REACH_LATE = 8 * HOUR_SECONDS


def day_start(log: DateLog) -> int:
    """When this source's day begins, in seconds from midnight.

    That is midnight, unless the source delivers near it. Then 23:50 and 00:10 must fall on the same side, so the day
    begins before or after both. Deliveries stray further on the late side than on the early one.
    """
    return _day_start(log.lasts[-_RECENT_DATES:], log.spans[-_RECENT_DATES:])


# Each delivery asks twice: whether it begins a new date, and for the forecast that it is measured against.
@lru_cache(maxsize=8)
def _day_start(lasts: tuple[int, ...], spans: tuple[int, ...]) -> int:
    clocks = [wall % DAY_SECONDS for wall in lasts]
    if median(spans) > _LEAST_REACH_EARLY:
        return 0  # Deliveries all through the day leave no better place.
    direction = sum(cmath.rect(1, math.tau * clock / DAY_SECONDS) for clock in clocks) / len(clocks)
    if abs(direction) < 0.5:
        return 0  # Nor do deliveries at any hour.
    opposite = round(cmath.phase(direction) / math.tau * DAY_SECONDS) + DAY_SECONDS // 2
    unwrapped = [(clock - opposite) % DAY_SECONDS + opposite for clock in clocks]
    usual = median(unwrapped)
    reach = min(6 * median(abs(clock - usual) for clock in unwrapped), DAY_SECONDS / 2)
    usual %= DAY_SECONDS
    if usual < DAY_SECONDS / 2:
        return round(min(0, usual - max(reach, _LEAST_REACH_EARLY)))
    return round(max(0, usual + max(reach, _LEAST_REACH_LATE) - DAY_SECONDS))


class DateHistory:
    """Every array has one element per date with a delivery, oldest first."""

    def __init__(self, log: DateLog) -> None:
        self.day_start = day_start(log)
        lasts = np.array(log.lasts, dtype=np.int64)
        dates = (lasts - self.day_start) // DAY_SECONDS
        # Entries made while the day began at another hour can share a date now.
        distinct = np.append(dates[1:] > dates[:-1], True)
        self.dates: Ints = dates[distinct]
        self.clocks: Ints = lasts[distinct] - self.dates * DAY_SECONDS
        """The last delivery's time of day, counted from the date's midnight. It may be below zero or above a day."""
        self.first_clocks: Ints = self.clocks - np.array(log.spans, dtype=np.int64)[distinct]
        self.errors: Ints = np.array(log.errors, dtype=np.int64)[distinct]
        self.predicted_gaps: Ints = np.array(log.predicted_gaps, dtype=np.int64)[distinct]
        self.judged: Flags = self.predicted_gaps > 0
        """Whether the span since the date before is a gap, and the entry's error an error."""
        self.judged[0] = False
        ends = np.flatnonzero(self.judged)
        self.gap_starts: Ints = self.dates[ends - 1]
        self.gap_ends: Ints = self.dates[ends]
        self.gaps: Ints = self.gap_ends - self.gap_starts
        self.usual_gap = middle(self.gaps[-_RECENT_DATES:]) if len(ends) else 1

    def date_of(self, wall: int) -> int:
        return (wall - self.day_start) // DAY_SECONDS
