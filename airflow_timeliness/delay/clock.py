"""How long a step from one row to the next is, given a check's zone, hours and holidays."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise

import pendulum

from airflow_timeliness.delay.micros import (
    MICROS_PER_DAY,
    MICROS_PER_HOUR,
    MICROSECOND,
    Moment,
    datetime_of,
    describe_length,
    micros_of,
)
from airflow_timeliness.rules.active_time import ActiveTime, Hours
from airflow_timeliness.rules.days_off import DaysOff
from airflow_timeliness.sql.errors import CheckError

_KNOWN_YEARS = range(micros_of(pendulum.datetime(1800, 1, 1)), micros_of(pendulum.datetime(2300, 1, 1)))
# The least and the most by which daylight saving moves any zone's clocks.
_SMALLEST_CHANGE, _LARGEST_CHANGE = MICROS_PER_HOUR // 2, 2 * MICROS_PER_HOUR


@dataclass(frozen=True)
class Clock:
    """Measures elapsed time, or with ``counts_days`` the time that the wall clock shows. All in microseconds."""

    timezone: str | None = None
    hours: Hours | None = None
    days_off: DaysOff = field(default_factory=DaysOff)
    counts_days: bool = False

    @cached_property
    def zone(self) -> pendulum.Timezone:
        return pendulum.Timezone(self.timezone or "UTC")

    @cached_property
    def has_breaks(self) -> bool:
        return self.hours is not None or not self.days_off.is_empty

    @cached_property
    def is_utc(self) -> bool:
        return self.timezone in (None, "UTC")

    def converts(self, has_zone: bool) -> bool:
        """Whether such times change between instants and the wall clock to be measured."""
        return not self.is_utc and has_zone == self.counts_days

    def is_plain(self, has_zone: bool) -> bool:
        """Whether the length between two such times is their difference."""
        return not self.has_breaks and not self.converts(has_zone)

    def surely_within(self, limit: int, has_zone: bool) -> int:
        """Two such times that differ by no more than this need no measuring to be within the limit."""
        if not self.converts(has_zone):
            return limit
        if self.counts_days:
            return limit - _LARGEST_CHANGE
        # Only a step over all of a repeated hour is longer than it looks.
        return min(limit, max(limit - _LARGEST_CHANGE, _SMALLEST_CHANGE))

    def length(self, start: Moment, end: Moment) -> int:
        since, until = self.measured(start), self.measured(end)
        length = self.active_between(since, until)
        if not start.has_zone and self.converts(has_zone=False) and (again := self.second_pass(start.micros)):
            # The start may as well be in the second pass of its hour, and a doubt must not make a gap.
            return length - self.active_between(*again) if until >= again[1] else length
        return length

    def describe(self, length: int) -> str:
        # Where a day may be something else than 24 of this clock's hours, the word would mislead.
        return describe_length(length, in_days=self.counts_days or (self.is_utc and self.hours is None))

    def measured(self, moment: Moment) -> int:
        """The moment on the scale that lengths are measured on."""
        return self.wall(moment) if self.counts_days else self.instant(moment)

    def active_between(self, since: int, until: int) -> int:
        if not self.has_breaks or until <= since:
            return until - since
        return self._active_time.between(_known(since), _known(until)) // MICROSECOND

    def active_spans(self, since: int, until: int) -> Iterator[tuple[int, int]]:
        spans = self._active_time.spans(_known(since), _known(until))
        return ((micros_of(start), micros_of(end)) for start, end in spans)

    @cached_property
    def _active_time(self) -> ActiveTime:
        return ActiveTime(self.hours or Hours(), pendulum.UTC if self.counts_days else self.zone, self.days_off)

    def wall(self, moment: Moment) -> int:
        return moment.micros + self.offset(moment.micros) if moment.has_zone and not self.is_utc else moment.micros

    def instant(self, moment: Moment) -> int:
        """A time that the clocks skip is the instant of the jump, and one that they repeat is the first."""
        if moment.has_zone or self.is_utc:
            return moment.micros
        before, after = self._offsets_around(moment.micros)
        return self._change(moment.micros - after, moment.micros - before) if before < after else moment.micros - before

    def second_pass(self, wall: int) -> tuple[int, int] | None:
        """If the clocks repeat this time: the instants between which they show its hour again."""
        before, after = self._offsets_around(wall)
        if before <= after:
            return None
        change = self._change(wall - before, wall - after)
        return change, change + before - after

    def offset(self, instant: int) -> int:
        local = _known(instant).astimezone(self.zone)
        return micros_of(local.replace(tzinfo=None)) - instant

    def changes(self, since: int, until: int) -> list[int]:
        """The instants at which the zone's offset changes."""
        days = [(day, self.offset(day)) for day in range(since, until + MICROS_PER_DAY, MICROS_PER_DAY)]
        return [self._change(day, next_day) for (day, before), (next_day, after) in pairwise(days) if before != after]

    def _offsets_around(self, wall: int) -> tuple[int, int]:
        """They differ only for a time that the clocks skip or repeat."""
        time = _known(wall).replace(tzinfo=self.zone)
        return wall - micros_of(time), wall - micros_of(time.replace(fold=1))

    def _change(self, before: int, after: int) -> int:
        offset = self.offset(after)
        return before + bisect_left(range(before, after), True, key=lambda instant: self.offset(instant) == offset)


def _known(micros: int) -> datetime:
    if micros not in _KNOWN_YEARS:
        raise CheckError(
            f"a time lies {'after 2299' if micros > 0 else 'before 1800'}, where zones and hours do not apply; "
            "leave such rows out with a window or a filter"
        )
    return datetime_of(micros)
