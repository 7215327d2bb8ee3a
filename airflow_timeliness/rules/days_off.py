"""Holidays and business days."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from typing import Self

import holidays
from holidays.registry import COUNTRIES, FINANCIAL

from airflow_timeliness.common.text import did_you_mean, items, quoted

_SATURDAY_AND_SUNDAY = frozenset({5, 6})


@dataclass(frozen=True)
class DaysOff:
    calendars: tuple[str, ...] = ()
    dates: frozenset[date] = frozenset()

    @property
    def is_empty(self) -> bool:
        return not (self.calendars or self.dates)

    def is_holiday(self, day: date) -> bool:
        return day in self.dates or any(day in _year(name, day.year).holidays for name in self.calendars)

    def is_weekend(self, day: date) -> bool:
        """By any of the calendars: Friday and Saturday in Saudi Arabia. With none, Saturday and Sunday."""
        if not self.calendars:
            return day.weekday() in _SATURDAY_AND_SUNDAY
        return any(day in _year(name, day.year).weekends for name in self.calendars)

    def weekend(self, day: date) -> frozenset[int]:
        """The weekdays that are the weekend in the week from that day on. Monday is 0."""
        if not self.calendars:
            return _SATURDAY_AND_SUNDAY
        week = (day + timedelta(days=offset) for offset in range(7))
        return frozenset(other.weekday() for other in week if self.is_weekend(other))

    def is_business_day(self, day: date) -> bool:
        return not self.is_weekend(day) and not self.is_holiday(day)

    def named_between(self, first: date, last: date) -> list[tuple[date, str]]:
        """The holidays in order, with their names. A listed date has an empty one."""
        named = dict.fromkeys(self.dates, "")
        for name in self.calendars:
            for year in range(first.year, last.year + 1):
                named |= _year(name, year).holidays
        return sorted((day, name) for day, name in named.items() if first <= day <= last)

    def regions(self) -> dict[str, str]:
        """The regions of the calendars that name none, such as ``GB-ENG``, with their names where they have any."""
        return {
            f"{name}-{region}": next(iter(aliases), "")
            for name in self.calendars
            if "-" not in name
            for region, aliases in _regions(name).items()
        }

    def as_list(self) -> list[str]:
        return [*self.calendars, *(day.isoformat() for day in sorted(self.dates))]

    @classmethod
    def from_list(cls, entries: list[str]) -> Self:
        dates = frozenset(date.fromisoformat(entry) for entry in entries if entry[0].isdigit())
        return cls(tuple(entry for entry in entries if not entry[0].isdigit()), dates)


def days_off(value: object) -> DaysOff:
    """Read calendar names and dates."""
    if isinstance(value, DaysOff):
        return value
    calendars: set[str] = set()
    dates: set[date] = set()
    for item in items(value):
        if isinstance(item, date):
            dates.add(item.date() if isinstance(item, datetime) else item)
        elif re.match(r"\d", str(item)):
            dates.add(_date(str(item)))
        else:
            calendars.add(_calendar_name(str(item)))
    return DaysOff(tuple(sorted(calendars)), frozenset(dates))


def _date(text: str) -> date:
    if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        try:
            return date(*map(int, match.groups()))
        except ValueError:
            pass
    raise ValueError(f"{quoted(text)} is not a date in the form year-month-day. Write it like 2026-12-24.")


def _calendar_name(text: str) -> str:
    code, region = re.split(r"[-_/ ]|$", text.strip(), maxsplit=1)
    code = code.upper()
    if code not in _codes():
        by_name = {_letters(name): short for name, short, *_ in (*COUNTRIES.values(), *FINANCIAL.values())}
        meant = by_name.get(_letters(text))
        raise ValueError(
            f"{quoted(text)} is not a calendar of the holidays package. "
            + (f"Did you mean {meant!r}? " if meant else "")
            + "Use a country (US), a country and region (DE-BY) or a market (NYSE)."
        )
    if not region:
        return code
    regions = _regions(code)
    by_name = {_letters(name): known for known, aliases in regions.items() for name in aliases}
    if known := (by_name | {_letters(known): known for known in regions}).get(_letters(region)):
        return f"{code}-{known}"
    choices = [f"{code}-{known}" for known in regions]
    advice = did_you_mean(text[:60], choices) + f" Use one of: {', '.join(choices)}." if choices else " It has none."
    raise ValueError(f"{quoted(text)} is not a region of the calendar {code}.{advice}")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@cache
def _codes() -> frozenset[str]:
    names = (name for entry in (*COUNTRIES.values(), *FINANCIAL.values()) for name in entry)
    return frozenset(name for name in names if name.isupper())


@cache
def _regions(code: str) -> dict[str, list[str]]:
    """Each with its other names."""
    calendar = holidays.country_holidays(code)
    aliases = calendar.subdivisions_aliases.items()
    return {region: [alias for alias, of in aliases if of == region] for region in calendar.subdivisions}


@dataclass(frozen=True)
class _Year:
    """Unlike the package's own objects, which fill themselves in on each look-up, it can be shared between threads."""

    holidays: dict[date, str]
    weekends: frozenset[date]


@lru_cache(maxsize=1024)
def _year(name: str, year: int) -> _Year:
    code, _, region = name.partition("-")
    calendar = holidays.country_holidays(code, subdiv=region or None, years=year, language="en_US")
    days = map(date.fromordinal, range(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal() + 1))
    return _Year(dict(calendar), frozenset(filter(calendar.is_weekend, days)))
