"""A check's clock as arithmetic, so that an engine needs no zones or holidays of its own to measure a step.

A time has a position: how long the clock has run until then. A step's length is the difference of two positions. One
formula of the time in the week gives the position, until a holiday or a change of the zone's offset begins a new era.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise

from airflow_timeliness.delay.clock import Clock
from airflow_timeliness.delay.dialects.base import Dialect
from airflow_timeliness.delay.micros import MICROS_PER_DAY, MICROSECOND, Moment

MOST_ERAS = 300
"""About 13 years with public holidays. More would make a query that some engines refuse."""
_WEEK = 7 * MICROS_PER_DAY
_A_MONDAY = 4 * MICROS_PER_DAY
_MARGIN = 2 * MICROS_PER_DAY


class _ActiveTotal:
    """How much of some spans lies before a point."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self.spans = spans
        self.sums = [0, *accumulate(end - start for start, end in spans)]

    def before(self, point: int) -> int:
        begun = bisect_right(self.spans, point, key=lambda span: span[0])
        return self.sums[begun] - (max(self.spans[begun - 1][1] - point, 0) if begun else 0)


@dataclass(frozen=True)
class _Era:
    start: int
    base: int
    runs: bool = False
    """Whether the clock runs throughout."""
    shift: int | None = None
    """If the clock follows the week's hours: what makes a time the wall clock's time since some Monday."""


class ClockTable:
    """Right for times of one sort, with a zone or without, from ``earliest`` to ``latest``."""

    def __init__(self, clock: Clock, has_zone: bool, earliest: int, latest: int) -> None:
        self._clock, self._has_zone = clock, has_zone
        self._since, self._until = earliest - _MARGIN, latest + _MARGIN
        days = enumerate(clock.hours.by_weekday if clock.hours else ())
        self._week = _ActiveTotal(
            [
                (day * MICROS_PER_DAY + opens // MICROSECOND, day * MICROS_PER_DAY + closes // MICROSECOND)
                for day, spans in days
                for opens, closes in spans
            ]
        )
        self._changes = clock.changes(self._since, self._until)
        self._eras = list(islice(self._find_eras(), MOST_ERAS + 1))

    @property
    def fits_a_query(self) -> bool:
        return len(self._eras) <= MOST_ERAS

    def _find_eras(self) -> Iterator[_Era]:
        clock, has_zone = self._clock, self._has_zone
        active = _ActiveTotal(list(clock.active_spans(self._since - _MARGIN, self._until + _MARGIN)))
        monday = (self._since - _MARGIN - _A_MONDAY) // _WEEK * _WEEK + _A_MONDAY
        era = None
        for start, stop in pairwise(self._bends(active.spans)):
            # The position is linear in between, so an era that is right at both ends is right throughout.
            ends = {time: active.before(clock.measured(Moment(time, has_zone))) for time in (start, stop - 1)}
            if era and all(self._position(era, time) == position for time, position in ends.items()):
                continue
            weekly = [_Era(start, 0, shift=clock.wall(Moment(start, has_zone)) - start - monday)] if clock.hours else []
            shapes = [*weekly, _Era(start, 0, runs=True), _Era(start, 0)]
            choices = (replace(shape, base=ends[start] - self._position(shape, start)) for shape in shapes)
            yield (era := next(choice for choice in choices if self._position(choice, stop - 1) == ends[stop - 1]))

    def _bends(self, spans: Sequence[tuple[int, int]]) -> list[int]:
        """Every time at which the clock may start, stop or jump, in order."""
        offsets = {self._clock.offset(instant) for instant in (self._since, *self._changes)}
        sign = (-1 if self._has_zone else 1) if self._clock.converts(self._has_zone) else 0
        bends = {edge + sign * offset for span in spans for edge in span for offset in offsets}
        bends |= {change + (0 if self._has_zone else offset) for change in self._changes for offset in offsets}
        return [self._since, *sorted(bend for bend in bends if self._since < bend < self._until), self._until]

    def _position(self, era: _Era, time: int) -> int:
        if era.shift is None:
            return era.base + era.runs * time
        weeks, in_week = divmod(time + era.shift, _WEEK)
        return era.base + weeks * self._week.sums[-1] + self._week.before(in_week)

    def length_sql(self, dialect: Dialect, start: str, end: str) -> tuple[dict[str, str], str]:
        """Columns to work out first, and the length from ``start`` to ``end`` in terms of those."""
        bases = [
            self._by_era(time, lambda era, time: f"{era.base} + {time}" if era.runs else dialect.integer(str(era.base)))
            for time in (end, start)
        ]
        columns = {"tl_base": " - ".join([*bases, *self._second_passes(dialect, start, end)])}
        if not self._clock.hours:
            return columns, "tl_base"
        for alias, time in {"tl_week_from": start, "tl_week_to": end}.items():
            columns[alias] = self._by_era(time, lambda era, time: "0" if era.shift is None else f"{era.shift} + {time}")
        return columns, f"tl_base + {self._weekly(dialect, 'tl_week_to')} - {self._weekly(dialect, 'tl_week_from')}"

    def _by_era(self, time: str, value: Callable[[_Era, str], str]) -> str:
        cases = [f"WHEN {time} < {after.start} THEN {value(era, time)}" for era, after in pairwise(self._eras)]
        last = value(self._eras[-1], time)
        return f"CASE {' '.join(cases)} ELSE {last} END" if cases else f"({last})"

    def _second_passes(self, dialect: Dialect, start: str, end: str) -> list[str]:
        """What ``Clock.length`` takes off a step that starts in a repeated hour and leaves it."""
        clock, cases = self._clock, []
        for change in self._changes if not self._has_zone and clock.converts(has_zone=False) else ():
            first, after = change + clock.offset(change), change + clock.offset(change - 1)
            if again := clock.second_pass(first):
                length = dialect.integer(str(clock.active_between(*again)))
                cases.append(f"WHEN {start} >= {first} AND {start} < {after} AND {end} >= {after} THEN {length}")
        return [f"CASE {' '.join(cases)} ELSE 0 END"] if cases else []

    def _weekly(self, dialect: Dialect, time: str) -> str:
        in_week, cases = dialect.remainder(time, _WEEK), []
        for (opens, closes), before in zip(self._week.spans, self._week.sums, strict=False):
            cases.append(f"WHEN {in_week} < {opens} THEN {dialect.integer(str(before))}")
            cases.append(f"WHEN {in_week} < {closes} THEN {before - opens} + {in_week}")
        whole = dialect.integer(str(self._week.sums[-1]))
        weeks = dialect.integer(f"({time} - {in_week}) / {_WEEK}")
        return f"({weeks} * {whole} + CASE {' '.join(cases)} ELSE {whole} END)"
