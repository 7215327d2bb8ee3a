"""Cron lines. croniter says on which days and at which times one fires, as it does for Airflow's timetables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial

from croniter import CroniterBadDateError, CroniterError, croniter
from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

from airflow_timeliness.common.text import ordinal, quoted
from airflow_timeliness.rules.calendars import Recurrence

MOST_CHARS = 500
_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ADVICE = 'Write minute, hour, day of month, month and weekday, such as "0 6,18 * * 1-5".'
_SOME_DAY = datetime(2000, 1, 1, tzinfo=UTC)
_FIELDS = (Field.MINUTE, Field.HOUR, Field.DAY, Field.MONTH, Field.DOW)
_FIELD_ENDS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_END_NAMES = {"JAN": "1", "DEC": "12", "SUN": "0"}


def cron_line(value: object) -> str:
    """Check a cron line, and return it in its five fields."""
    line = " ".join(str(value).split())
    line = _PRESETS.get(line.lower(), line).replace("?", "*")
    if len(line) > MOST_CHARS:
        raise ValueError(f"A cron line may have {MOST_CHARS} characters.")
    if len(line.split()) != 5:
        raise ValueError(f"{quoted(value)} does not have five fields. {_ADVICE}")
    if re.search(r"(?i)(?<![a-z])[rh](?![a-z])", line):
        raise ValueError(f"{quoted(value)} leaves a time to chance. Write a number in place of R or H.")
    line = with_whole_ranges(line)
    try:
        for part in [line] if croniter.is_valid(line) else _parts(line):
            croniter(part, _SOME_DAY).get_next()
    except CroniterBadDateError:
        raise ValueError(f"{quoted(value)} never fires, as there is no such day. {_ADVICE}") from None
    except CroniterError:
        raise ValueError(f"{quoted(value)} is malformed{_bad_field(line)}. {_ADVICE}") from None
    return line


def _bad_field(line: str) -> str:
    for index, name in enumerate(("minute", "hour", "day of month", "month", "weekday")):
        alone = " ".join(text if place == index else "*" for place, text in enumerate(line.split()))
        if not all(map(croniter.is_valid, _parts(alone))):
            return f" in its {name}"
    return ""


def with_whole_ranges(line: str) -> str:
    """Version 0.1.0 stored ``23-2`` as ``23-23,0-2``, and to croniter a range with equal ends is the whole field."""

    def joined(match: re.Match[str], lowest: int, highest: int) -> str:
        first, last = (_END_NAMES.get(end.upper(), end) for end in match.groups())
        return f"{match[1]}-{match[2]}" if first == str(highest) or last == str(lowest) else match[0]

    return " ".join(
        re.sub(rf"(\w+)-{highest},{lowest}-(\w+)(?![\w/])", partial(joined, lowest=lowest, highest=highest), text)
        for text, (lowest, highest) in zip(line.split(), _FIELD_ENDS, strict=True)
    )


def _parts(line: str) -> list[str]:
    """The line itself if Airflow would run it. Otherwise lines that it would run, read as other crons read this one.

    They have ``5L``, ``LW`` and mixed lists, and take ``15`` beside ``1#1`` to mean either day.
    """
    with suppress(CroniterError):
        croniter(line, _SOME_DAY).get_next()
        return [line]
    minutes, hours, days, months, weekdays = line.upper().split()
    days, weekdays = days.replace("LW", "31W"), re.sub(r"\b(\d)L\b", r"L\1", weekdays)
    by_day = [f"{some} {months} *" for some in _lists_of_one_kind(days, "W") if days != "*"]
    by_weekday = [f"* {months} {some}" for some in _lists_of_one_kind(weekdays, "[#L]") if weekdays != "*"]
    return [f"{minutes} {hours} {day_fields}" for day_fields in by_day + by_weekday] or [line]


def _lists_of_one_kind(text: str, mark: str) -> Iterator[str]:
    terms = list(dict.fromkeys(text.split(",")))
    marked = [term for term in terms if re.search(mark, term)]
    plain = [term for term in terms if term not in marked]
    return (",".join(kind) for kind in (plain, marked) if kind)


@lru_cache(maxsize=4096)
def recurrences(line: str) -> tuple[Recurrence, ...]:
    # Only dates and wall-clock times are taken from croniter. Daylight saving is the calendar's business.
    return tuple(Recurrence(partial(_fires_on, part.split(maxsplit=2)[2]), _times(part)) for part in _parts(line))


def _times(line: str) -> tuple[time, ...]:
    minutes, hours, *_ = _expanded(line)
    return tuple(time(hour, minute) for hour in _numbers(hours, 24) for minute in _numbers(minutes, 60))


def _expanded(line: str) -> list[list[int | str]]:
    return [list(values) for values in croniter.expand(line)[0]]


def _numbers(values: Sequence[int | str], count: int) -> Sequence[int]:
    return range(count) if "*" in values else sorted(map(int, values))


def _fires_on(day_fields: str, day: date) -> bool:
    return day.day in _days_of_month(day_fields, day.year, day.month)


@lru_cache(maxsize=16_384)
def _days_of_month(day_fields: str, year: int, month: int) -> frozenset[int]:
    firings = croniter(f"0 0 {day_fields}", datetime.combine(date(year, month, 1), time()) - timedelta(minutes=1))
    days = set()
    with suppress(CroniterBadDateError):
        while ((day := firings.get_next(datetime)).year, day.month) == (year, month):
            days.add(day.day)
    return frozenset(days)


@lru_cache(maxsize=4096)
def cron_in_words(line: str) -> str:
    """Such as "at 06:00 and 18:00 on Monday through Friday"."""
    return ", and ".join(_part_in_words(part) for part in _parts(line))


def _part_in_words(line: str) -> str:
    """cronsim has the better words, but reads some lines as Debian's cron does. Those it gets spelt out."""
    texts, expanded = line.upper().split(), _expanded(line)
    nearest = re.fullmatch(r"(\d+)W|W(\d+)", texts[2])
    is_nth = re.search("[#L]", texts[4])
    if (nearest or is_nth) and ["*"] not in (expanded[2], expanded[4]):
        return f'at the times of the cron line "{line}"'
    spelt = [_spelt_out(*one) for one in zip(_FIELDS, texts, expanded, strict=True)]
    if "*" not in (spelt[2], spelt[4]):
        # After a star, Debian's cron wants both kinds of day to fit, and Airflow either.
        spelt[2], spelt[4] = spelt[2].replace("*", "1-31"), spelt[4].replace("*", "0-6")
    spelt[2] = "LW" if nearest and expanded[2] == [31] else spelt[2]
    spelt[4] = re.sub(r"L(\d)", r"\1L", texts[4]) if is_nth else spelt[4]
    try:
        words = CronSim(" ".join(spelt), _SOME_DAY).explain()
    except CronSimError:
        return f'at the times of the cron line "{line}"'
    words = re.sub(r"\b(\d+)th\b", lambda match: ordinal(int(match[1])), words[0].lower() + words[1:])
    return words.replace(" on ", " on the weekday nearest ", 1) if nearest and spelt[2] != "LW" else words


def _spelt_out(field: Field, text: str, values: Sequence[int | str]) -> str:
    """The text as it is if both libraries read it alike, and otherwise the list that croniter makes of it."""
    with suppress(CronSimError):
        read = {0 if field is Field.DOW and value == 7 else value for value in field.parse(text)}
        if read == set(values):
            return text
    return ",".join(map(str, values)).upper()
