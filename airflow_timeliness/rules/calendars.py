"""Turns "these times on those days" into deadlines, through holidays and daylight saving."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

import pendulum
from cronsim import CronSim, CronSimError
from cronsim.cronsim import RANGES, Field

from airflow_timeliness.common.text import quoted
from airflow_timeliness.rules.days_off import DaysOff

DAY = timedelta(days=1)
# The rarest cron line, 29 February on a given weekday, comes round within this many days.
_SEARCH_DAYS = 41 * 366
_CRON_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Calendar:
    falls_on: Callable[[date], bool]
    """The days that have deadlines, before holidays move any."""
    times: tuple[time, ...]
    zone: pendulum.Timezone
    days_off: DaysOff

    def after(self, moment: datetime) -> datetime:
        """The first deadline later than the moment."""
        return min(self._nearest(moment, 1))

    def not_before(self, moment: datetime) -> datetime:
        """The first deadline that has not passed at the moment."""
        return self.after(moment - timedelta.resolution)

    def before(self, moment: datetime) -> datetime:
        """The last deadline earlier than the moment."""
        return max(self._nearest(moment, -1))

    def _nearest(self, moment: datetime, direction: int) -> list[datetime]:
        # A change of the clocks can push a deadline over midnight, so the neighbouring dates have a say.
        day = moment.astimezone(self.zone).date() - direction * DAY
        found: list[datetime] = []
        for _ in range(_SEARCH_DAYS):
            done = bool(found)
            if self._has_deadlines(day):
                deadlines = _instants(day, self.times, self.zone.name)
                index = bisect_right(deadlines, moment) if direction > 0 else bisect_left(deadlines, moment) - 1
                found += [deadlines[index]] if 0 <= index < len(deadlines) else []
            if done:
                return found
            day += direction * DAY
        raise ValueError("The schedule has no deadline.")

    def _has_deadlines(self, day: date) -> bool:
        if self.falls_on(day):
            return not self.days_off.is_holiday(day)
        if not self.days_off.is_business_day(day):
            return False
        while not self.days_off.is_business_day(day := day - DAY):
            if self.days_off.is_holiday(day) and self.falls_on(day):
                return True
        return False


def instant(day: date, clock: time, zone: pendulum.Timezone) -> datetime:
    """A time that daylight saving skips moves forward by the jump; one that occurs twice is the later one."""
    return zone.convert(datetime.combine(day, clock).replace(fold=1)).astimezone(UTC)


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
    """The last of a month's days also stands in for those that the month is too short to have."""
    return position in wanted or (position == count and any(isinstance(w, str) or w > count for w in wanted))


@lru_cache(maxsize=512)
def _business_days(first: date, days_off: DaysOff) -> list[date]:
    month = (first + offset * DAY for offset in range(monthrange(first.year, first.month)[1]))
    return [day for day in month if days_off.is_business_day(day)]


def cron_line(value: object) -> str:
    """Check a cron line, and return it in its five fields."""
    line = " ".join(str(value).split())
    line = _CRON_PRESETS.get(line.lower(), line)
    advice = 'Write minute, hour, day of month, month and weekday, such as "0 6,18 * * 1-5".'
    if len(line.split()) != 5:
        raise ValueError(f"{quoted(value)} does not have five fields. {advice}")
    # Airflow's schedules allow these spellings too.
    line = " ".join(
        ",".join(_unwrapped(term, field) for term in text.replace("?", "*").split(","))
        for field, text in enumerate(line.split(), 1)
    )
    try:
        next(parsed_cron(line))
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "no such day"
        raise ValueError(f"{quoted(value)} is malformed or never fires ({cause}). {advice}") from None
    return line


def _unwrapped(term: str, field: int) -> str:
    """``22-2`` is ``22-23,0-2``, and ``SAT-SUN`` likewise."""
    first, _, last = term.upper().partition("-")
    try:
        wraps = Field(field).int(first) > Field(field).int(last)
    except CronSimError:
        return term
    return f"{first}-{RANGES[field][-1]},{RANGES[field][0]}-{last}" if wraps else term


def parsed_cron(line: str) -> CronSim:
    return CronSim(line, datetime(2000, 1, 1, tzinfo=UTC))


def cron_calendar(line: str, zone: pendulum.Timezone, days_off: DaysOff) -> Calendar:
    # cronsim only parses here: its own stepping resolves daylight saving as Debian's cron does, to the earlier time.
    cron = parsed_cron(line)
    times = tuple(time(hour, minute) for hour in sorted(cron.hours) for minute in sorted(cron.minutes))
    return Calendar(lambda day: day.month in cron.months and cron.match_day(day), times, zone, days_off)
