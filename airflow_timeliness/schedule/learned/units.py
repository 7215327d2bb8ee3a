"""Dates and times as plain numbers, so that a year of them fits in an array.

A *date* is a count of days since 1970. A *wall time* is a count of seconds since 1970 on the source's local clock,
on which every day has 24 hours: that is what keeps 06:00 at 06:00 across daylight saving.
"""

from __future__ import annotations

from datetime import UTC, date, datetime, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

OBSERVATIONS_NEEDED = 3
"""Twice may be chance. Nothing counts as a calendar effect or a changed schedule before it was seen this often."""


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def wall_time(moment: datetime, zone: ZoneInfo) -> int:
    return (moment.astimezone(zone).replace(tzinfo=UTC) - _EPOCH) // timedelta(seconds=1)


def moment_of(wall: int, zone: ZoneInfo) -> datetime:
    """A time that daylight saving skips moves forward, and one that occurs twice means the later."""
    reading = _EPOCH + timedelta(seconds=wall)
    return max(reading.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def calendar_date(day: int) -> date:
    return date.fromordinal(_EPOCH.toordinal() + day)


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
