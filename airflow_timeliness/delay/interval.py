"""Lengths of time, as people write and read them."""

from __future__ import annotations

import re
from datetime import timedelta
from fractions import Fraction

from airflow_timeliness.common.text import quoted
from airflow_timeliness.sql.errors import CheckError

MICROSECOND = timedelta(microseconds=1)
MICROS_PER_SECOND = 1_000_000
MICROS_PER_DAY = 86_400 * MICROS_PER_SECOND
_LONGEST = 1000 * 366 * MICROS_PER_DAY

_UNITS = {
    name: micros
    for names, micros in {
        "us microsecond microseconds": 1,
        "ms milli millis millisecond milliseconds": 1000,
        "s sec secs second seconds": MICROS_PER_SECOND,
        "m min mins minute minutes": 60 * MICROS_PER_SECOND,
        "h hr hrs hour hours": 3600 * MICROS_PER_SECOND,
        "d day days": MICROS_PER_DAY,
        "w week weeks": 7 * MICROS_PER_DAY,
    }.items()
    for name in names.split()
}
_TERM = r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?([a-z]+)"
# The M of "P1M" is a month. It only means minutes after the T.
_ISO_DURATION = re.compile(r"p((?:[0-9]+[wd])*)(?:t([0-9.hms]+))?")


def parse_interval(value: object) -> timedelta:
    """Read ``10 minutes``, ``1h 30m``, ``0.5 seconds``, ``PT10M`` or a ``timedelta``."""
    if isinstance(value, timedelta):
        micros = Fraction(timedelta(seconds=value.total_seconds()) // MICROSECOND)
    else:
        text = " ".join(str(value).lower().split())
        if iso := _ISO_DURATION.fullmatch(text):
            text = "".join(iso.groups(""))
        terms = re.findall(_TERM, text) if re.fullmatch(rf"(?:{_TERM},? ?)+", text) else []
        if not terms or any(unit not in _UNITS for _, unit in terms):
            raise CheckError(
                f"{quoted(value)} is not a fixed length of time; give a number and a unit from milliseconds to weeks, "
                "such as '10 minutes'"
            )
        micros = sum((Fraction(number) * _UNITS[unit] for number, unit in terms), Fraction())
    if not 1 <= micros <= _LONGEST:
        raise CheckError(f"{quoted(value)} must be more than zero and at most 1,000 years")
    return int(micros) * MICROSECOND


def describe_interval(length: timedelta) -> str:
    """Write a length exactly: ``1 hour 5 minutes``, ``10 minutes 0.001 seconds``."""
    hours, seconds = divmod(length.seconds, 3600)
    minutes, seconds = divmod(seconds, 60)
    amounts = {
        "day": str(length.days),
        "hour": str(hours),
        "minute": str(minutes),
        "second": f"{seconds}.{length.microseconds:06}".rstrip("0").rstrip("."),
    }
    return " ".join(f"{n} {unit}{'' if n == '1' else 's'}" for unit, n in amounts.items() if n != "0")
