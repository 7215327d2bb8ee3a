"""Turns "these times on those days" into slots, through holidays and daylight saving."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

import pendulum

from airflow_timeliness.common.times import instant
from airflow_timeliness.rules.days_off import DaysOff

DAY = timedelta(days=1)
SHORTEST_DAY = timedelta(hours=23)
"""The one on which the clocks go forward."""
# The rarest cron line, 29 February on a given weekday, comes round within this many days.
_SEARCH_DAYS = 41 * 366


@dataclass(frozen=True)
class Recurrence:
    falls_on: Callable[[date], bool]
    """The days that have slots, before holidays move any."""
    times: tuple[time, ...]


@dataclass(frozen=True)
class Calendar:
    """A *slot* is a time that the rule states. Without grace it is also the deadline."""

    recurrences: tuple[Recurrence, ...]
    zone: pendulum.Timezone
    days_off: DaysOff
    drops_holidays: bool = False

    def after(self, moment: datetime) -> datetime:
        """The first slot later than the moment."""
        return min(self._nearest(moment, 1))

    def not_before(self, moment: datetime) -> datetime:
        """The first slot that has not passed at the moment."""
        return self.after(moment - timedelta.resolution)

    def before(self, moment: datetime) -> datetime:
        """The last slot earlier than the moment."""
        return max(self._nearest(moment, -1))

    @property
    def most_slots_a_day(self) -> int:
        return len({clock for recurrence in self.recurrences for clock in recurrence.times})

    def _nearest(self, moment: datetime, direction: int) -> list[datetime]:
        # A change of the clocks can push a slot over midnight, so the neighbouring dates have a say.
        day = moment.astimezone(self.zone).date() - direction * DAY
        found: list[datetime] = []
        for _ in range(_SEARCH_DAYS):
            done = bool(found)
            for recurrence in self.recurrences:
                if self._has_slots(day, recurrence.falls_on):
                    slots = _instants(day, recurrence.times, self.zone.name)
                    index = bisect_right(slots, moment) if direction > 0 else bisect_left(slots, moment) - 1
                    found += [slots[index]] if 0 <= index < len(slots) else []
            if done:
                return found
            day += direction * DAY
        raise ValueError("The schedule has no deadline.")

    def _has_slots(self, day: date, falls_on: Callable[[date], bool]) -> bool:
        if falls_on(day):
            return not self.days_off.is_holiday(day)
        if self.drops_holidays or not self.days_off.is_business_day(day):
            return False
        while not self.days_off.is_business_day(day := day - DAY):
            if self.days_off.is_holiday(day) and falls_on(day):
                return True
        return False


def window_opens(previous: datetime, deadline: datetime, zone: pendulum.Timezone) -> datetime:
    """From when a delivery is plausibly the one for the deadline, and not a repeat for the previous one."""
    start_of_day = datetime.combine(deadline.astimezone(zone).date(), time(), zone).astimezone(UTC)
    return min(start_of_day, previous + (deadline - previous) * 0.75)


@lru_cache(maxsize=512)
def _instants(day: date, times: tuple[time, ...], zone_name: str) -> list[datetime]:
    zone = pendulum.Timezone(zone_name)
    instants = {instant(day, clock, zone) for clock in times}
    if len({clock.hour for clock in times}) == 24:
        # What is due every hour is also due in the first pass through a repeated hour.
        instants |= {datetime.combine(day, clock, zone).astimezone(UTC) for clock in times}
    return sorted(instants)


def is_day_of_month(day: date, wanted: Collection[int | str]) -> bool:
    return _is_wanted(day.day, monthrange(day.year, day.month)[1], wanted)


def is_business_day_of_month(day: date, wanted: Collection[int | str], days_off: DaysOff) -> bool:
    business_days = _business_days(day.replace(day=1), days_off)
    return day in business_days and _is_wanted(business_days.index(day) + 1, len(business_days), wanted)


def _is_wanted(position: int, count: int, wanted: Collection[int | str]) -> bool:
    """A day that the month is too short to have is its last, or its first if it is counted from the end."""
    numbers = (-1 if isinstance(day, str) else day for day in wanted)
    return any(position == (min(day, count) if day > 0 else max(count + 1 + day, 1)) for day in numbers)


@lru_cache(maxsize=512)
def _business_days(first: date, days_off: DaysOff) -> list[date]:
    month = (first + offset * DAY for offset in range(monthrange(first.year, first.month)[1]))
    return [day for day in month if days_off.is_business_day(day)]
