"""Finds the gaps in rows that come in order, a partition at a time."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_timeliness.delay.count.series import BACKWARD_STEPS_OF_A_PARTITION, Directions, Series, Step, longest
from airflow_timeliness.delay.count.sorting import TimedRow
from airflow_timeliness.delay.formats.readers import Epoch


class Tally:
    def __init__(self, series: Series, keys: slice) -> None:
        """``keys`` is where a row has the values of ``series.keys``."""
        self.gaps = 0
        self.longest_steps: list[Step] = []
        self._series, self._keys = series, keys
        self._directions = Directions()
        self._has_backward_partition = self._has_rows = False
        self._real_extremes: tuple[int, int] | None = None

    def add(self, partition: Iterator[TimedRow]) -> None:
        series, limit = self._series, self._series.check.max_micros
        surely_within = series.check.clock.surely_within(limit, has_zone=True)
        directions = Directions()
        first = last = before = next(partition)
        self._note_extreme(first)
        for row in partition:
            step = row.instant - before.instant
            if step < 0:
                directions.backward += 1
                directions.far_backward += -step > limit
                first = row if row.instant < first.instant else first
            elif step > 0:
                directions.forward += 1
                last = row if row.instant > last.instant else last
                if step > surely_within:
                    self._measure(before, row)
            self._note_extreme(before := row)
        self._has_rows = True
        self._has_backward_partition |= directions.hide_a_gap and directions.backward >= BACKWARD_STEPS_OF_A_PARTITION
        self._directions += directions
        if series.window:
            keys = first.row[self._keys][: len(series.partition)]
            if first.moment.micros > series.edges(first.moment.has_zone).latest_first:
                self._note_gap(series.late_start(first.moment, keys))
            if last.moment.micros < series.edges(last.moment.has_zone).earliest_last:
                self._note_gap(series.early_stop(last.moment, keys))

    def finish(self) -> None:
        series = self._series
        if self._real_extremes and isinstance(series.time_format, Epoch):
            series.time_format.reject_larger_unit(series.time.name, *self._real_extremes)
        if self._has_backward_partition or self._directions.hide_a_gap:
            raise series.backwards_error()
        for step in [] if self._has_rows else series.gaps_without_rows():
            self._note_gap(step)

    def _measure(self, before: TimedRow, after: TimedRow) -> None:
        series = self._series
        if (length := series.check.clock.length(before.moment, after.moment)) > series.check.max_micros:
            stored = (before.row[0], after.row[0]) if series.shows_stored_time else (None, None)
            self._note_gap(Step(before.moment, after.moment, length, after.row[self._keys], stored))

    def _note_gap(self, step: Step) -> None:
        self.gaps += 1
        self.longest_steps = longest([*self.longest_steps, step])

    def _note_extreme(self, row: TimedRow) -> None:
        time_format, time = self._series.time_format, row.instant
        if type(time_format) is Epoch and time > time_format.placeholders_end:
            earliest, latest = self._real_extremes or (time, time)
            self._real_extremes = min(earliest, time), max(latest, time)
