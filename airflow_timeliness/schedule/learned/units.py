"""Dates and times as plain numbers, so that a year of them fits in an array.

A *date* is a count of days since 1970. A *wall time* is a count of seconds since 1970 on the source's local clock,
on which every day has 24 hours: that is what keeps 06:00 at 06:00 across daylight saving.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]

MINUTE_SECONDS = 60
HOUR_SECONDS = 60 * MINUTE_SECONDS
DAY_SECONDS = 24 * HOUR_SECONDS
WEEK_SECONDS = 7 * DAY_SECONDS

OBSERVATIONS_NEEDED = 3
"""Twice may be chance. Nothing counts as a calendar effect or a changed schedule before it was seen this often."""


def weekday(dates: Ints) -> Ints:
    """Monday is 0."""
    return (dates + 3) % 7


def week(dates: Ints) -> Ints:
    return (dates + 3) // 7


def month(dates: Ints) -> Ints:
    """Months since 1970."""
    return dates.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_of(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def middle(values: Ints) -> int:
    """The lower median: always a value that occurred, and never half of an outage."""
    return int(np.sort(values)[(len(values) - 1) // 2])
