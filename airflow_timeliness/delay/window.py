"""The span of time that a check looks at, whose two ends count as rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Final, Literal

from airflow_timeliness.common.text import keyword, quoted
from airflow_timeliness.common.times import read_moment
from airflow_timeliness.delay.clock import Clock
from airflow_timeliness.delay.micros import Moment, micros_of
from airflow_timeliness.sql.errors import CheckError

DATA_INTERVAL: Final = "data_interval"

WrittenWindow = tuple[str, str] | Literal["data_interval"]
"""A start and an end, which may still hold templates and date placeholders."""


def parse_window(value: object) -> WrittenWindow | None:
    if value is None:
        return None
    if isinstance(value, str) and keyword(value) == DATA_INTERVAL:
        return DATA_INTERVAL
    if isinstance(value, Mapping) and set(value) == {"start", "end"}:
        value = value["start"], value["end"]
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise CheckError(f"{quoted(value)} is neither a start and an end nor 'data_interval'")
    start, end = (time.isoformat() if isinstance(time, date) else str(time) for time in value)
    for text in (start, end):
        if "{{" not in text and "$" not in text:
            read_moment(text, None)
    return start, end


def window_at(window: WrittenWindow, zone: tzinfo, now: datetime) -> tuple[datetime, datetime]:
    """The start and the end, in this zone. What has not happened yet cannot be missing."""
    if isinstance(window, str):
        raise CheckError("window: only a DAG run has a data interval")
    try:
        start, end = (read_moment(text, zone) for text in window)
    except ValueError as error:
        raise CheckError(f"window: {error}") from None
    if end <= start:
        raise CheckError(f"window: its end, {window[1]}, is not after its start, {window[0]}")
    if now <= start:
        raise CheckError(f"window: its start, {window[0]}, is in the future, so nothing can be checked yet")
    return start.astimezone(zone), min(end, now).astimezone(zone)


@dataclass(frozen=True)
class Edges:
    """A window, on the scale of times with a zone or of those without. It holds its start and not its end."""

    start: Moment
    end: Moment
    latest_first: int
    """A series that begins after this has a gap at the start."""
    earliest_last: int
    """A series that stops before this has a gap at the end."""

    @classmethod
    def of(cls, window: tuple[datetime, datetime], clock: Clock, limit: int, has_zone: bool) -> Edges:
        start, end = (Moment(micros_of(time if has_zone else time.replace(tzinfo=None)), has_zone) for time in window)
        span = end.micros - start.micros
        ahead = _reach(lambda n: clock.length(start, Moment(start.micros + n, has_zone)), limit, span)
        back = _reach(lambda n: clock.length(Moment(end.micros - n, has_zone), end), limit, span)
        return cls(start, end, start.micros + ahead, end.micros - back)

    def hold(self, moment: Moment) -> bool:
        return self.start.micros <= moment.micros < self.end.micros


def _reach(length_at: Callable[[int], int], limit: int, span: int) -> int:
    """The greatest distance, up to the span, whose length is within the limit."""
    # Doubling first keeps the search short, as a length takes longer to measure the more days it covers.
    distance = limit
    while distance < span and length_at(distance) <= limit:
        distance *= 2
    return bisect_right(range(1, min(distance, span) + 1), limit, key=length_at)
