"""The marks along a chart's time axis."""

from __future__ import annotations

from datetime import datetime, timedelta
from math import ceil

_STEPS = [
    *(timedelta(seconds=number) for number in (1, 5, 15)),
    *(timedelta(minutes=number) for number in (1, 5, 10, 15, 30)),
    *(timedelta(hours=number) for number in (1, 2, 3, 6, 12)),
    *(timedelta(days=number) for number in (1, 2, 7, 14)),
]


def round_times(first: datetime, last: datetime, most: int) -> list[tuple[datetime, str]]:
    """About ``most`` or fewer, with their labels, on the clock of ``first``. The first of each day has the date."""
    last = last.replace(tzinfo=first.tzinfo)
    shortest_step = (last - first) / most
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    step = next((step for step in _STEPS if step >= shortest_step), None)
    if step is None:
        return [(moment, f"{moment:%b %Y}") for moment in _months(midnight, last, shortest_step) if moment >= first]

    origin = midnight - timedelta(days=midnight.weekday() if step.days >= 7 else 0)
    labelled: list[tuple[datetime, str]] = []
    for number in range(ceil((first - origin) / step), (last - origin) // step + 1):
        moment = origin + step * number
        day = "" if labelled and labelled[-1][0].date() == moment.date() else f"{moment.day} {moment:%b}"
        clock = "" if step.days else f"{moment:%H:%M:%S}" if step.seconds < 60 else f"{moment:%H:%M}"
        labelled.append((moment, f"{day} {clock}".strip()))
    return labelled


def _months(midnight: datetime, last: datetime, shortest_step: timedelta) -> list[datetime]:
    """The starts of months, counted from January so that quarters and years come out round."""
    needed = shortest_step / timedelta(days=30.5)
    step = next((months for months in (1, 2, 3, 6) if months >= needed), 12 * ceil(needed / 12))
    months = range(midnight.year * 12, last.year * 12 + last.month, step)
    return [midnight.replace(year=month // 12, month=month % 12 + 1, day=1) for month in months]
