"""A column of times, as people, spreadsheets and databases write them. What could mean two things is refused."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser

from airflow_timeliness.common.text import quoted
from airflow_timeliness.common.times import zone_name

_LIKE_THIS = "Write it like 2026-03-01 06:00 or 2026-03-01T06:00+01:00."
_LONGEST = 100
_CLOCK = re.compile(
    r"(?P<date>.*?)(?:,? at |[,T_ ]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<half>[ap])\.?m\b\.?|Uhr)? ?(?P<zone>.*?)(?: ?(?<= )(?P<year>\d{4}))?",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_NUMBER = re.compile(r"(\d+)(?:[.,](\d+))?")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?(?: UTC| \(.*\))?", re.IGNORECASE)
_UNIX_UNITS = {9: 1, 10: 1, 13: 10**3, 16: 10**6, 19: 10**9}
"""By the number of digits: how many make a second."""
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_UNLIKE_DATES = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-20"))


class BadTime(ValueError):
    def __init__(self, row: int, text: str, problem: str) -> None:
        super().__init__(f"{quoted(text)} {problem}")
        self.row = row


def read_times(cells: Mapping[int, str], zone: tzinfo | None, date_order: str | None) -> list[datetime]:
    """Takes the cells by their row, and gives their moments in UTC. ``zone`` is for those that have no offset."""
    if all(len(text) == len("46082") and text.isdecimal() for text in cells.values()):
        row = next(iter(cells))
        raise BadTime(row, cells[row], f"is a spreadsheet's date with no time of day, as are all others. {_LIKE_THIS}")
    order = date_order or _only_order(cells)
    written = []
    for row, text in cells.items():
        try:
            moment = _moment(text, zone, order)
            if not 1970 <= moment.year <= 2200:
                raise ValueError(f"is in the year {moment.year}. Correct or remove it.")
            if moment.tzinfo is None and zone is None:
                raise ValueError("has no offset from UTC. Name its zone, such as --timezone Europe/Vienna.")
        except ValueError as error:
            raise BadTime(row, text, str(error)) from None
        written.append(moment)
    return _in_utc(written, zone)


def _in_utc(written: list[datetime], zone: tzinfo | None) -> list[datetime]:
    """In the hour that daylight saving repeats, the second pass begins where the file's clock steps back."""
    if written and written[0].replace(tzinfo=None) > written[-1].replace(tzinfo=None):
        written.reverse()
    moments = []
    latest_repeated: dict[date, datetime] = {}
    for wall in written:
        moment = wall if wall.tzinfo else wall.replace(tzinfo=zone)
        if wall.tzinfo is None and (second_pass := moment.replace(fold=1)).astimezone(UTC) > moment.astimezone(UTC):
            latest = latest_repeated.get(wall.date())
            moment = second_pass if latest and wall <= latest else moment
            latest_repeated[wall.date()] = max(wall, latest or wall)
        moments.append(moment.astimezone(UTC))
    return moments


def _only_order(cells: Mapping[int, str]) -> str:
    """The one order of day, month and year in which all of the file's dates exist, or mean the same."""
    examples: dict[str, int] = {}
    for row, text in cells.items():
        if not text[:4].isdigit() and (found := _NUMERIC_DATE.search(text[:_LONGEST])) and len(found[1]) < 4:
            examples.setdefault(found[0], row)
    orders, ambiguous = ["dmy", "mdy", "ymd"], []
    for day_text, row in examples.items():
        readings = _readings(day_text)
        if readings and not readings.keys() & orders:
            problem = "has its day and month in another order than the lines before it. Write all dates the same way."
            raise BadTime(row, cells[row], problem)
        orders = [order for order in orders if order in readings or not readings]
        ambiguous.append((row, readings))
    for row, readings in ambiguous:
        if len({readings.get(order) for order in orders}) > 1:
            days = " or ".join(f"{readings[order].day} {readings[order]:%B %Y}" for order in orders)
            options = " or ".join(f"--date-order {order}" for order in orders)
            raise BadTime(row, cells[row], f"is ambiguous: its day and month could mean {days}. Pass {options}.")
    return orders[0]


def _readings(day_text: str) -> dict[str, date]:
    readings = {}
    # Only with dashes does anyone put a year of two digits first, unless they say so.
    for order in ("dmy", "mdy", "ymd") if "-" in day_text else ("dmy", "mdy"):
        with suppress(ValueError):
            readings[order] = _date(day_text, order)
    return readings


def _moment(text: str, zone: tzinfo | None, order: str) -> datetime:
    if number := _NUMBER.fullmatch(text[:_LONGEST]):
        return _from_number(number[1], number[2] or "0")
    if (len(text) > len("2026-03-01T06") and text[10:11] in "T ") or text[8:9] == "T":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    parts = _CLOCK.fullmatch(text) if len(text) <= _LONGEST else None
    if parts is None:
        if re.fullmatch(r"\d[.,]\d+E\+\d+", text, re.IGNORECASE):
            raise ValueError("was rounded by a spreadsheet. Format the column as a whole number and save it again.")
        raise ValueError(f"is not a date with a time of day. {_LIKE_THIS}")
    hour, half = int(parts["hour"]), parts["half"]
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in "pP")
    microsecond = int((parts["fraction"] or "").ljust(6, "0")[:6])
    try:
        clock = time(hour, int(parts["minute"]), int(parts["second"] or 0), microsecond)
    except ValueError:
        raise ValueError(f"has an impossible time of day. {_LIKE_THIS}") from None
    wall = datetime.combine(_date(f"{parts['date']} {parts['year'] or ''}".strip(), order), clock)
    return _with_zone(wall, parts["zone"], zone) if parts["zone"] else wall


def _from_number(whole: str, fraction: str) -> datetime:
    if per_second := _UNIX_UNITS.get(len(whole)):
        microseconds = int(whole + fraction.ljust(6, "0")[:6]) // per_second
        return _UNIX_EPOCH + timedelta(microseconds=microseconds)
    if len(whole) == len("46082"):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(f"{whole}.{fraction}") * 86_400))
    if len(whole) == len("20260301060000"):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{whole[:8]}T{whole[8:]}")
    raise ValueError(f"is not a Unix time, nor a spreadsheet's date with a time of day. {_LIKE_THIS}")


@lru_cache(maxsize=4096)
def _date(text: str, order: str) -> date:
    with suppress(ValueError, OverflowError):
        if re.search("[a-z]", text, re.IGNORECASE) and not re.fullmatch(rf"\D*{_NUMERIC_DATE.pattern}", text):
            # dateutil takes what is missing from its default, so a whole date is one that no default changes.
            found, other = (parser.parse(text, default=default).date() for default in _UNLIKE_DATES)
            if found == other:
                return found
        elif numeric := _NUMERIC_DATE.fullmatch(re.sub(r"^\D+", "", text)):
            first, _, second, third = numeric.groups()
            part = dict(zip("ymd" if len(first) == 4 else order, (first, second, third), strict=True))
            return date(int(part["y"]) + 2000 * (len(part["y"]) == 2), int(part["m"]), int(part["d"]))
    raise ValueError(f"has a date that does not exist or is not whole. {_LIKE_THIS}")


def _with_zone(wall: datetime, written: str, zone: tzinfo | None) -> datetime:
    if written.upper() in ("Z", "UTC", "GMT"):
        return wall.replace(tzinfo=UTC)
    if (offset := _OFFSET.fullmatch(written)) and int(offset[2]) <= 14:
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return wall.replace(tzinfo=timezone(ahead if offset[1] == "+" else -ahead))
    if "/" in written:
        with suppress(ValueError):
            return wall.replace(tzinfo=ZoneInfo(zone_name(written)))
    for fold in (0, 1):
        if (moment := wall.replace(tzinfo=zone, fold=fold)).tzname() == written.upper():
            return moment
    raise ValueError(
        f"ends in {quoted(written)}, which is no offset. Write one, such as +01:00, or name a zone that has this "
        "abbreviation on that date with --timezone."
    )
