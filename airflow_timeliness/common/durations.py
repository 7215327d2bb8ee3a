"""Lengths of time: read as people type them, and put in words."""

from __future__ import annotations

import calendar
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pendulum

from airflow_timeliness.common.text import counted, quoted

LONGEST_SPAN = timedelta(days=3660)
_SPAN_PART = re.compile(r"(\d{1,9}(?:\.\d{1,6})?)\s*([a-z]+)(?:\s*,|\s+and\b)?\s*")
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_UNITS = {
    spelling: unit
    for unit, short in {
        "month": "mo",
        "week": "w wk wks",
        "day": "d",
        "hour": "h hr hrs",
        "minute": "m min mins",
        "second": "s sec secs",
    }.items()
    for spelling in (unit, f"{unit}s", *short.split())
}


@dataclass(frozen=True)
class Span:
    """Calendar months, or an exact duration."""

    months: int = 0
    exact: timedelta = timedelta(0)

    def added_to(self, moment: datetime, zone: pendulum.Timezone, times: int = 1) -> datetime:
        if not self.months:
            return moment + self.exact * times
        local = moment.astimezone(zone)
        year, month = divmod(local.year * 12 + local.month - 1 + self.months * times, 12)
        day = min(local.day, calendar.monthrange(year, month + 1)[1])
        return zone.convert(local.replace(year=year, month=month + 1, day=day, tzinfo=None, fold=1)).astimezone(UTC)

    @property
    def longest(self) -> timedelta:
        """No stretch of this span is longer, whatever the months and the daylight saving in it."""
        return timedelta(days=31 * self.months + 1) if self.months else self.exact

    def __str__(self) -> str:
        if self.months:
            return counted(self.months, "month")
        seconds = int(self.exact.total_seconds())
        return next(counted(seconds // size, unit) for unit, size in _SECONDS.items() if seconds % size == 0)


def span(value: object) -> Span:
    if isinstance(value, Span):
        return value
    text = f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else str(value).strip()
    if re.search(r"\dM\b", text):
        raise ValueError(f"{quoted(value)} could be minutes or months. Spell the unit out.")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.lower())
    parts = _SPAN_PART.findall(text)
    if not parts or _SPAN_PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(
            f'{quoted(value)} is not a length of time. Write a number and a unit, such as "4 hours": '
            "minutes, hours, days, weeks or months."
        )
    months = sum(float(amount) for amount, unit in parts if _UNITS[unit] == "month")
    seconds = sum(float(amount) * _SECONDS.get(_UNITS[unit], 0) for amount, unit in parts)
    if months and (seconds or months % 1):
        raise ValueError(f"{quoted(value)} is not a whole number of months. Use whole months, or days.")
    if not 60 <= seconds + months * 30.5 * 86_400 <= LONGEST_SPAN.total_seconds():
        raise ValueError(f"{quoted(value)} is out of range. Use at least 1 minute and at most 10 years.")
    return Span(int(months), timedelta(seconds=round(seconds)))


def duration_text(duration: timedelta) -> str:
    """In its largest unit and the next one, such as "2 hours 5 minutes"."""
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        parts = [(days, "day"), (hours, "hour")] if days else [(hours, "hour"), (minutes, "minute")]
        return " ".join(counted(number, unit) for number, unit in parts if number)
    return counted(minutes, "minute") if minutes else counted(max(seconds, 1), "second")
