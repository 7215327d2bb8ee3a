"""The count's unit of time, and lengths in it."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from airflow_timeliness.common.durations import Span, read_duration
from airflow_timeliness.common.text import quoted
from airflow_timeliness.sql.errors import CheckError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WALL_EPOCH = EPOCH.replace(tzinfo=None)
MICROSECOND = timedelta(microseconds=1)
MICROS_PER_SECOND = 1_000_000
MICROS_PER_HOUR = 3600 * MICROS_PER_SECOND
MICROS_PER_DAY = 24 * MICROS_PER_HOUR


class Moment(NamedTuple):
    micros: int
    """Since 1970. A time without a zone is counted as if it were in UTC."""
    has_zone: bool


def micros_of(time: datetime) -> int:
    # Not the minus sign, to which pendulum and pandas give meanings of their own.
    return datetime.__sub__(time, _WALL_EPOCH if time.utcoffset() is None else EPOCH) // MICROSECOND


def datetime_of(micros: int) -> datetime:
    return EPOCH + micros * MICROSECOND


def parse_interval(value: object) -> Span:
    interval = read_duration(value)
    if interval.months:
        raise CheckError(f"{quoted(value)} is not a fixed length of time; give days, such as '31 days'")
    if not interval.exact:
        raise CheckError(f"{quoted(value)} must be more than zero")
    return interval


def describe_length(micros: int, *, in_days: bool = True) -> str:
    """Write a length exactly: ``1 hour 5 minutes``, ``10 minutes 0.001 seconds``."""
    days, micros = divmod(micros, MICROS_PER_DAY) if in_days else (0, micros)
    seconds, fraction = divmod(micros, MICROS_PER_SECOND)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    amounts = {
        "day": str(days),
        "hour": str(hours),
        "minute": str(minutes),
        "second": f"{seconds}.{fraction:06}".rstrip("0").rstrip("."),
    }
    return " ".join(f"{n} {unit}{'' if n == '1' else 's'}" for unit, n in amounts.items() if n != "0")
