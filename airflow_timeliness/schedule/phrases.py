"""Moments, durations, lists and places in words."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo

from airflow_timeliness.schedule.spelling import WEEKDAYS, counted


def moment_text(moment: datetime, zone: tzinfo) -> str:
    local = moment.astimezone(zone)
    return f"{WEEKDAYS[local.weekday()][:3]} {local:%Y-%m-%d %H:%M %Z}"


def duration_text(duration: timedelta) -> str:
    """In its largest unit and the next one, such as "2 hours 5 minutes"."""
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        parts = [(days, "day"), (hours, "hour")] if days else [(hours, "hour"), (minutes, "minute")]
        return " ".join(counted(number, unit) for number, unit in parts if number)
    return counted(minutes, "minute") if minutes else counted(max(seconds, 1), "second")


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
