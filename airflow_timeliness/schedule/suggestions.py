"""Finds the stated rule that fits a history: proposes a few of each mode, and backtests them."""

from __future__ import annotations

import math
from calendar import monthrange
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Any

from airflow_timeliness.common.durations import Span
from airflow_timeliness.common.text import counted
from airflow_timeliness.common.times import WEEKDAYS
from airflow_timeliness.rules.calendars import DAY
from airflow_timeliness.rules.days_off import DaysOff
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.backtest import Backtest, backtest
from airflow_timeliness.schedule.terms import Arrival, Skip

FEWEST_DELIVERIES = 6
# Schedules change, so only the last half year has a say; of a rare source, its last two dozen deliveries.
_RECENT = timedelta(weeks=26)
_FEWEST_RECENT, _MOST_RECENT = 24, 5000
_COVERED_SHARES = (0.9, 0.95, 0.98, 1)
_HABIT = 0.6
"""A weekday, an hour or a day of the month is part of the schedule if this share of them had a delivery."""
_ALERT_COST = 10
"""In usual gaps by which every miss is noticed later."""
_TOLERABLE_ALERTS = 0.1
_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)
_INTERVAL_STEPS = ((10 * _MINUTE, _MINUTE), (_HOUR, 5 * _MINUTE), (3 * _HOUR, 15 * _MINUTE), (4 * DAY, _HOUR))

Keys = dict[str, Any]


def suggest_rule(arrivals: Sequence[Arrival], current: Rule, skips: Sequence[Skip] = ()) -> Backtest | None:
    """The best stated rule, as tested on the recent arrivals. None if they are too few.

    It keeps the zone, the holidays and the ignored runs of ``current``.
    """
    recent = _recent([arrival for arrival in arrivals if not arrival.is_from(current.ignore_runs)])
    gaps = [later.at - earlier.at for earlier, later in pairwise(recent) if later.at > earlier.at]
    if len(gaps) < FEWEST_DELIVERIES - 1:
        return None
    usual_gap = timedelta(seconds=median(gap.total_seconds() for gap in gaps))
    walls = [arrival.at.astimezone(current.zone).replace(tzinfo=None) for arrival in recent]
    days_off = getattr(current, "holidays", DaysOff())
    kept = {key: value for key, value in current.as_mapping().items() if key in ("timezone", "ignore_runs")}

    calendars = [*_by_weekday(walls), *_by_hour(walls), *(_by_month(walls, days_off) if usual_gap > 8 * DAY else ())]
    proposals = [*(keys | {"holidays": days_off} for keys in calendars), *_by_interval(gaps)]
    rules = dict.fromkeys(parse_rule(keys | kept) for keys in proposals)
    # Of equals the first wins, and the plainer rules are proposed first.
    return min((backtest(recent, rule, skips) for rule in rules), key=lambda result: _cost(result, usual_gap))


def _recent(arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
    count = sum(arrivals[-1].at - arrival.at <= _RECENT for arrival in arrivals)
    return arrivals[-min(max(count, _FEWEST_RECENT), _MOST_RECENT) :]


def _cost(result: Backtest, usual_gap: timedelta) -> tuple[bool, float]:
    share = result.alert_share or 0
    return share > _TOLERABLE_ALERTS, (result.mean_wait or timedelta(0)) / usual_gap + _ALERT_COST * share


def _by_interval(gaps: Sequence[timedelta]) -> Iterator[Keys]:
    for gap in _covering(gaps):
        step = next((step for below, step in _INTERVAL_STEPS if gap < below), DAY)
        yield {"mode": "time_between", "interval": Span(exact=_rounded_up(gap * 1.02, step))}


def _by_weekday(walls: Sequence[datetime]) -> Iterator[Keys]:
    """One deadline on each day that usually has a delivery."""
    day_starts = _quietest_time(walls)
    first_of_day = {(wall - day_starts).date(): wall for wall in reversed(walls)}
    weekdays = _usual_weekdays(list(first_of_day))
    clocks = [wall - _midnight(day) for day, wall in first_of_day.items() if day.weekday() in weekdays]
    for by in _deadlines(clocks):
        names = [WEEKDAYS[(weekday + by.days) % 7] for weekday in weekdays]
        keys: Keys = {"mode": "daily"} if len(names) == 7 else {"mode": "weekly", "weekdays": names}
        keys["time"] = _clock(by)
        yield keys
        if by.days:
            yield keys | {"earliest": f"{counted(math.ceil((by - min(clocks)) / _HOUR), 'hour')} before"}


def _by_hour(walls: Sequence[datetime]) -> Iterator[Keys]:
    """Several deadlines a day."""
    weekdays = _usual_weekdays(list({wall.date() for wall in walls}))
    walls = [wall for wall in walls if wall.weekday() in weekdays]
    # Counted from the half hour too, for deliveries that come on both sides of the full one.
    for offset in (timedelta(0), 30 * _MINUTE):
        first_of_hour = {((wall + offset).date(), (wall + offset).hour): wall + offset for wall in reversed(walls)}
        dates = len({day for day, _ in first_of_hour})
        hours = {hour for hour, seen in Counter(hour for _, hour in first_of_hour).items() if seen >= _HABIT * dates}
        if len(hours) < 2:
            continue
        minutes = [wall.minute * _MINUTE for wall in first_of_hour.values() if wall.hour in hours]
        for by in _deadlines(minutes):
            carried, minute = divmod((by - offset) // _MINUTE, 60)
            at_hours = _cron_field({(hour + carried) % 24 for hour in hours}, 24)
            on_days = _cron_field({(weekday + 1) % 7 for weekday in weekdays}, 7)
            yield {"mode": "cron", "cron": f"{minute} {at_hours} * * {on_days}"}


def _by_month(walls: Sequence[datetime], days_off: DaysOff) -> Iterator[Keys]:
    months = len({(wall.year, wall.month) for wall in walls})
    times = [_clock(min(by, DAY - _MINUTE)) for by in _deadlines([wall - _midnight(wall) for wall in walls])]
    for key, highest in (("days", 31), ("business_days", 23)):
        numbered = [_day_number(wall.date(), days_off if key == "business_days" else None) for wall in walls]
        numbers = [highest if is_last else number for number, is_last in numbered]
        seen = Counter(number for number, is_last in numbered if not is_last or number < highest - 3)
        seen[highest] = numbers.count(highest)
        habits = [number for number, count in seen.items() if count >= _HABIT * months]
        latest = sorted(numbers)[math.ceil(0.9 * len(numbers)) - 1], max(numbers)
        for days in filter(None, (habits, *([number] for number in latest))):
            keys = {"mode": "monthly", key: ["last" if day == highest else day for day in days]}
            spread = max(numbers) - min(numbers)
            for time in times:
                yield keys | {"time": time}
                if len(days) == 1 and spread:
                    # Weekends stretch the same business days over more dates.
                    lead = min(spread + 1 if key == "days" else spread * 7 // 5 + 3, 27)
                    yield keys | {"time": time, "earliest": f"{lead} days before"}


def _day_number(day: date, days_off: DaysOff | None) -> tuple[int, bool]:
    """The day's place in its month, counted in business days if ``days_off`` is given, and whether it is the last."""
    month = [day.replace(day=number) for number in range(1, monthrange(day.year, day.month)[1] + 1)]
    days = [other for other in month if days_off is None or days_off.is_business_day(other)]
    number = sum(other < day for other in days) + 1
    return number, number >= len(days)


def _usual_weekdays(days: Sequence[date]) -> list[int]:
    if not days:
        return []
    first = min(days)
    chances = Counter((first + offset * DAY).weekday() for offset in range((max(days) - first).days + 1))
    seen = Counter(day.weekday() for day in days)
    return sorted(weekday for weekday, count in seen.items() if count >= _HABIT * chances[weekday])


def _quietest_time(walls: Sequence[datetime]) -> timedelta:
    """The middle of the longest stretch of the clock with no delivery, so that no day's delivery is cut off by it."""
    clocks = sorted(wall - _midnight(wall) for wall in walls)
    before, after = max(pairwise([*clocks, clocks[0] + DAY]), key=lambda pair: pair[1] - pair[0])
    return (before + (after - before) / 2) % DAY


def _deadlines(clocks: Sequence[timedelta]) -> list[timedelta]:
    return [_rounded_up(clock + 5 * _MINUTE, 15 * _MINUTE) for clock in _covering(clocks)]


def _covering(values: Sequence[timedelta]) -> list[timedelta]:
    """The least values that cover most of them, and all."""
    ordered = sorted(values)
    return [ordered[math.ceil(share * len(ordered)) - 1] for share in _COVERED_SHARES if ordered]


def _rounded_up(value: timedelta, step: timedelta) -> timedelta:
    return math.ceil(value / step) * step


def _midnight(day: date) -> datetime:
    return datetime.fromordinal(day.toordinal())


def _clock(since_midnight: timedelta) -> str:
    return f"{since_midnight.seconds // 3600:02}:{since_midnight.seconds // 60 % 60:02}"


def _cron_field(values: set[int], count: int) -> str:
    if len(values) == count:
        return "*"
    if len(values) > 2 and max(values) - min(values) + 1 == len(values):
        return f"{min(values)}-{max(values)}"
    return ",".join(map(str, sorted(values)))
