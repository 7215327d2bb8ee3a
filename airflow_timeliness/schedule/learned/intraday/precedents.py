"""What followed a time of day on each of the past days, and how much each of those days says about today."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from airflow_timeliness.schedule.learned.intraday.log import BLOCK_SECONDS, GAPS_REMEMBERED_DAYS, GapLog
from airflow_timeliness.schedule.learned.units import DAY_SECONDS, HOUR_SECONDS, Flags, Floats, Ints, middle

_DAYS_AGO = np.arange(1, GAPS_REMEMBERED_DAYS + 1)
_WEIGHT_BY_AGE = 1 - _DAYS_AGO / (GAPS_REMEMBERED_DAYS + 7)
_GAPS_FOR_THE_USUAL = 100
_REST_IN_USUAL_GAPS = 4
_ABSENT = np.iinfo(np.int64).max


class Precedents(NamedTuple):
    waits: Ints
    """Seconds until the next delivery, by each past day that is like this one."""
    weights: Floats

    def median(self) -> int:
        return _weighted_median(self.waits, self.weights)

    def spread(self) -> int:
        return _weighted_median(np.abs(self.waits - self.median()), self.weights)


class PastGaps:
    """A gap log as arrays. Times are wall times."""

    def __init__(self, log: GapLog) -> None:
        table = log.table
        self.starts: Ints = table["start"].astype(np.int64)
        self.lengths: Ints = table["length"].astype(np.int64)
        self.expected: Ints = table["expected"].astype(np.int64)
        self.usual = middle(self.lengths[-_GAPS_FOR_THE_USUAL:]) if len(table) else HOUR_SECONDS
        self.longest_active = _REST_IN_USUAL_GAPS * self.usual
        """A longer gap is a rest, such as a night or a weekend."""
        self._before = np.concatenate((self.lengths[:1], self.lengths[:-1]))
        # A delivery stands for the times nearer to it than to its neighbours, but never for the rest before it.
        self._reaches_back_to = self.starts - np.minimum(self.lengths, self._before) // 2

    def after_delivery(self, wall: int, gap_before: int | None) -> Precedents | None:
        """Each past day's delivery at about this time of day, and its gap."""
        days, gaps, shifts = self._find(wall, self._reaches_back_to)
        if not len(days):
            return None
        lengths = self.lengths[gaps]
        weights = _WEIGHT_BY_AGE[days - 1] / (1 + (2 * shifts / self.usual) ** 2)
        if gap_before:
            # This is what lets the last few days outweigh the weeks before them when the pace has changed.
            weights *= likeness(self._before[gaps], gap_before)
        by_clock = self._by_clock(lengths, shifts)
        alike = _alike_weekdays(days, by_clock, self.usual, is_near=np.abs(shifts) < self.usual)
        if not alike.any():
            return None
        # A scheduler delivers at times of day, and a loop so long after its last. A rest always ends at a time of day.
        by_duration = np.where(lengths > self.longest_active, by_clock, lengths)
        readings = (Precedents(waits[alike], weights[alike]) for waits in (by_clock, by_duration))
        return min(readings, key=Precedents.spread)

    def after_moment(self, wall: int) -> Precedents | None:
        """Each past day's first delivery after this time of day."""
        days, gaps, shifts = self._find(wall, self.starts)
        if not len(days):
            return None
        waits = self._by_clock(self.lengths[gaps], shifts)
        alike = _alike_weekdays(days, waits, self.usual, is_near=np.ones(len(days), np.bool_))
        return Precedents(waits[alike], _WEIGHT_BY_AGE[days[alike] - 1])

    def _find(self, wall: int, bounds: Ints) -> tuple[Ints, Ints, Ints]:
        """The days ago that have a gap at this time of day, those gaps, and that time less their starts."""
        if not len(bounds):
            return bounds, bounds, bounds
        times = wall - _DAYS_AGO * DAY_SECONDS
        gaps = np.maximum(bounds.searchsorted(times, side="right") - 1, 0)
        # A short gap stands for those that were dropped from its block, before it as well as after it.
        following = np.minimum(gaps + 1, len(bounds) - 1)
        has_ended = (self.starts[gaps] + self.lengths[gaps] <= times) & (self.lengths[gaps] >= BLOCK_SECONDS)
        gaps = np.where(has_ended & (self.lengths[following] < BLOCK_SECONDS), following, gaps)
        shifts, lengths = times - self.starts[gaps], self.lengths[gaps]
        # Nothing is known of a time before the log began, or in a skip or a holiday.
        reach = np.where(lengths < BLOCK_SECONDS, 2 * BLOCK_SECONDS, lengths)
        known = (times >= bounds[gaps] - BLOCK_SECONDS) & (shifts < reach)
        return _DAYS_AGO[known], gaps[known], shifts[known]

    @staticmethod
    def _by_clock(lengths: Ints, shifts: Ints) -> Ints:
        """Until the time of day at which each gap ended. A short one stands for its block, so it has only a length."""
        return np.where(lengths < BLOCK_SECONDS, lengths, lengths - shifts)


def likeness(lengths: Ints, length: int) -> Floats:
    """One for the same length, and a half for twice or half of it."""
    ratios: Floats = np.minimum(lengths, length) / np.maximum(lengths, length)
    return ratios


def _alike_weekdays(days: Ints, waits: Ints, usual: int, is_near: Flags) -> Flags:
    """Leaves out the weekdays whose usual wait at this time is clearly not that of today's weekday."""
    own: Flags = days % 7 == 0
    if np.count_nonzero(own) < 2 and not is_near[own].any():
        return ~own  # One silence that had begun long before this time may have been an outage.
    by_week = np.full(GAPS_REMEMBERED_DAYS, _ABSENT)
    by_week[days - 1] = waits
    by_week = np.sort(by_week.reshape(-1, 7), axis=0)
    medians = by_week[((by_week != _ABSENT).sum(axis=0) - 1) // 2, np.arange(7)]
    theirs, todays = medians[(days - 1) % 7], medians[-1]
    # Jitter alone can move a wait by most of a gap.
    noise = max(3 * middle(np.abs(waits - theirs)), 3 * usual // 4)
    alike: Flags = np.abs(theirs - todays) <= np.maximum(np.minimum(theirs, todays) // 2, noise)
    return alike


def _weighted_median(values: Ints, weights: Floats) -> int:
    order = values.argsort()
    shares = weights[order].cumsum()
    return int(values[order[shares.searchsorted(shares[-1] / 2)]])
