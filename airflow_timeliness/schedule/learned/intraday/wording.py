"""Puts a source's rhythm into words. Nothing is predicted from them."""

from __future__ import annotations

import numpy as np

from airflow_timeliness.common.text import listed
from airflow_timeliness.schedule.learned.daily.weekly import weekdays_in_words
from airflow_timeliness.schedule.learned.intraday.precedents import PastGaps
from airflow_timeliness.schedule.learned.units import (
    DAY_SECONDS,
    HOUR_SECONDS,
    MINUTE_SECONDS,
    WEEK_SECONDS,
    Ints,
    middle,
    weekday,
)

_DESCRIBED = 2 * WEEK_SECONDS
_MOST_TIMES_LISTED = 4
_ROUND_MINUTES = (1, 2, 3, 4, 5, 10, 15, 20, 30, 45, 60, 90, *range(120, 24 * 60 + 1, 60))


def describe(past: PastGaps, now: int, zone: str) -> str:
    """Such as "about every 15 minutes, weekdays 09:00 to 17:00 Europe/Vienna"."""
    recent = slice(past.starts.searchsorted(now - _DESCRIBED), None)
    starts, lengths = past.starts[recent], past.lengths[recent]
    pace = f"about every {_rounded(past.usual).removeprefix('1 ')}"
    if not len(starts) or now - starts[0] < DAY_SECONDS:
        return pace
    short, long = np.sort(lengths)[[len(lengths) // 4, len(lengths) * 7 // 10]]
    dates, per_date = _dates(starts)
    days = _weekdays(starts, now)
    usual_count = middle(per_date)
    if 1 < usual_count <= _MOST_TIMES_LISTED and 2 * np.count_nonzero(per_date == usual_count) > len(dates):
        clocks = starts[np.repeat(per_date == usual_count, per_date)].reshape(-1, usual_count) % DAY_SECONDS
        return f"{days} around {listed([_clock(middle(column)) for column in clocks.T])} {zone}"
    if long >= 2 * max(short, MINUTE_SECONDS):
        pace = f"every {_rounded(short)} to {_rounded(long)}"
    rests = lengths > max(3 * long, 2 * HOUR_SECONDS)
    if 2 * np.count_nonzero(rests) < max(1, len(dates) - 1):
        return f"{pace}, round the clock" if days == "every day" else f"{pace}, {days} ({zone})"
    opens, closes = _usual_clock(starts[rests] + lengths[rests]), _usual_clock(starts[rests])
    if closes < opens:  # The active hours pass midnight, and belong to the date on which they begin.
        days = _weekdays(starts - (opens + closes) // 2, now)
    return f"{pace}, {days} {_clock(opens)} to {_clock(closes)} {zone}"


def _dates(walls: Ints) -> tuple[Ints, Ints]:
    """The dates of times that are in order, and how many fall on each."""
    first = walls[0] // DAY_SECONDS
    counts = np.bincount(walls // DAY_SECONDS - first)
    used = np.flatnonzero(counts)
    return first + used, counts[used]


def _weekdays(walls: Ints, now: int) -> str:
    if now - walls[0] < WEEK_SECONDS:
        return weekdays_in_words(tuple(range(7)))
    dates, per_date = _dates(walls)
    busy = dates[10 * per_date > middle(per_date)]  # Not one that a single delivery has strayed into.
    return weekdays_in_words(tuple(sorted(set(weekday(busy).tolist()))))


def _usual_clock(walls: Ints) -> int:
    """The median time of day, also of times on both sides of midnight."""
    opposite = int(walls[-1]) + DAY_SECONDS // 2
    return (middle((walls - opposite) % DAY_SECONDS) + opposite) % DAY_SECONDS


def _clock(seconds: int) -> str:
    hours, minutes = divmod(round(seconds / (5 * MINUTE_SECONDS)) * 5, 60)
    return f"{hours % 24:02}:{minutes:02}"


def _rounded(seconds: int) -> str:
    wanted = seconds / MINUTE_SECONDS
    minutes = min(_ROUND_MINUTES, key=lambda each: abs(each - wanted))
    count, unit = (minutes, "minute") if minutes % 60 else (minutes // 60, "hour")
    return f"1 {unit}" if count == 1 else f"{count} {unit}s"
