"""Reads the values of a rule as people type them. Each error says how to write the value instead."""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache
from typing import Literal
from zoneinfo import available_timezones

import pendulum

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
LONGEST_SPAN = timedelta(days=3660)

_CLOCK = re.compile(r"(\d{1,2})(?:[:.h](\d\d)(?::(\d\d))?)?\s*(?:([ap])\.?m\.?)?")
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


def quoted(value: object) -> str:
    """A user's value, short enough for an error message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def keyword(value: object) -> str:
    """``Time between``, ``time-between`` and ``timeBetween`` are all ``time_between``."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", str(value).strip()).lower()


def one_of(value: object, choices: Iterable[str]) -> str:
    if keyword(value) not in choices:
        raise ValueError(f"{quoted(value)} is not known. Use one of: {', '.join(choices)}.")
    return keyword(value)


def items(value: object) -> list[object]:
    """A list, also where it was typed as one value or with commas."""
    if isinstance(value, str):
        return [item.strip() for item in re.split(r"[,;]", value) if item.strip()]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def time_of_day(value: object) -> time:
    if isinstance(value, time) and value.tzinfo is None:
        return value.replace(microsecond=0)
    if isinstance(value, int) and not isinstance(value, bool):
        return _sexagesimal(value)
    text = str(value).strip().lower()
    match = _CLOCK.fullmatch({"noon": "12:00", "midnight": "00:00"}.get(text, text))
    if match and isinstance(value, str) and (match[2] or match[4]):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        if match[4]:
            hour = hour % 12 + (12 if match[4] == "p" else 0) if 1 <= hour <= 12 else 24
        if hour < 24 and minute < 60 and second < 60:
            return time(hour, minute, second)
    raise ValueError(
        f'{quoted(value)} is not a time of day. Write one from "00:00" to "23:59"; a zone goes in timezone.'
    )


def _sexagesimal(number: int) -> time:
    """A rule that went through a YAML 1.1 parser has 1320 for 22:00, and 79200 for 22:00:00."""
    is_round = number % 15 == 0 and number % 100 not in (0, 15, 30, 45)
    could_be_hhmm = number % 100 < 60 and not is_round
    if 60 <= number < 1440 and not could_be_hhmm:
        return time(*divmod(number, 60))
    if 3600 <= number < 86_400 and number % 60 == 0:
        return time(*divmod(number // 60, 60))
    raise ValueError(f'The number {number} could mean several times of day. Write it in quotes, such as "06:00".')


def clock_text(clock: time) -> str:
    return clock.isoformat("seconds" if clock.second else "minutes")


def weekdays(value: object) -> tuple[int, ...]:
    """Monday is 0."""
    days: set[int] = set()
    for item in items(value):
        text = str(item).lower()
        text = {"weekdays": "mon-fri", "weekends": "sat-sun"}.get(text, text)
        for part in re.sub(r"\s*(?:-|\u2013|\bto\b)\s*", "-", text).replace(" and ", " ").split():
            first, _, last = part.partition("-")
            start, end = _weekday(first), _weekday(last or first)
            days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    if not days:
        raise ValueError("The list is empty. Name at least one day, such as [mon, thu].")
    return tuple(sorted(days))


def _weekday(text: str) -> int:
    for number, name in enumerate(WEEKDAYS):
        if len(text.rstrip(".")) >= 2 and f"{name.lower()}s".startswith(text.rstrip(".")):
            return number
    raise ValueError(f"{quoted(text)} is not a weekday. Use mon, tue, wed, thu, fri, sat or sun.")


def days_of_month(value: object, highest: int) -> tuple[int | Literal["last"], ...]:
    numbers: set[int] = set()
    last = False
    for item in items(value):
        text = keyword(item)
        if highest == 31 and "business" in text:
            raise ValueError(f"{quoted(item)} belongs under the key business_days.")
        if re.fullmatch(r"l|last(_business)?(_day)?(_of(_the)?_month)?", text):
            last = True
        elif (match := re.fullmatch(r"(\d{1,2})(st|nd|rd|th|\.)?", text)) and 1 <= int(match[1]) <= highest:
            numbers.add(int(match[1]))
        else:
            raise ValueError(f"{quoted(item)} is not such a day. Use a number from 1 to {highest}, or last.")
    if not numbers and not last:
        raise ValueError("The list is empty. Name at least one day, such as [1, last].")
    return (*sorted(numbers), "last") if last else tuple(sorted(numbers))


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" is whatever the reading machine is set to.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_name(value: object) -> str:
    text = str(value).strip().replace(" ", "_")
    if name := _zone_names().get(text.lower()):
        return name
    same_city = [name for key, name in _zone_names().items() if key.endswith(f"/{text.lower()}")]
    hint = f" Did you mean {min(same_city)!r}?" if same_city else did_you_mean(text[:60], _zone_names().values())
    raise ValueError(f"{quoted(value)} is not a time zone. Use an IANA name, such as Europe/Vienna.{hint}")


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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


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


def earliest(value: object) -> time | Span:
    """A time of day, or a span such as ``10 days before``."""
    if isinstance(value, Span):
        return value
    try:
        return time_of_day(value)
    except ValueError:
        if not re.search(r"\d\s*[a-z]", text := str(value).lower()):
            raise ValueError(
                f'{quoted(value)} is not clear. Write a time of day, such as "16:00", or "10 days before".'
            ) from None
        return span(re.sub(r"\s+(before|earlier|early)\s*$", "", text))


def moment(text: str, zone: tzinfo | None, *, end_of_day: bool = False) -> datetime:
    """ISO 8601. The zone applies where the text has no offset; without either, the result is naive."""
    try:
        parsed = datetime.fromisoformat(text.strip())
        if not 1970 <= parsed.year <= 2200:
            raise ValueError
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a time. Write it like 2026-03-01 or 2026-03-01T07:00+01:00.") from None
    if end_of_day and len(text.strip()) <= len("2026-03-01"):
        parsed = datetime.combine(parsed, time.max)
    return parsed.replace(tzinfo=parsed.tzinfo or zone).astimezone(UTC) if parsed.tzinfo or zone else parsed
