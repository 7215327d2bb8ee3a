"""Holidays and business days."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import Self

import holidays
from holidays.registry import EntityLoader

from airflow_timeliness.common.text import items, quoted


@dataclass(frozen=True)
class DaysOff:
    calendars: tuple[str, ...] = ()
    dates: frozenset[date] = frozenset()

    def is_holiday(self, day: date) -> bool:
        return day in self.dates or any(day in _holidays(name, day.year) for name in self.calendars)

    def is_business_day(self, day: date) -> bool:
        return day.weekday() < 5 and not self.is_holiday(day)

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
    name = re.sub(r"[_/ ]", "-", text.strip().upper())
    try:
        _holidays(name, 2025)
    except NotImplementedError:
        raise ValueError(
            f"{quoted(text)} is not a calendar of the holidays package. "
            "Use a country (US), a country and region (DE-BY) or a market (NYSE)."
        ) from None
    return name


@lru_cache(maxsize=4096)
def _holidays(name: str, year: int) -> frozenset[date]:
    # A frozen year can be shared between threads; the package's own objects fill themselves in on each look-up.
    code, _, region = name.partition("-")
    if not re.fullmatch(r"[A-Z][A-Z0-9]{1,4}", code) or not isinstance(getattr(holidays, code, None), EntityLoader):
        raise NotImplementedError(name)
    return frozenset(holidays.country_holidays(code, subdiv=region or None, years=year))
