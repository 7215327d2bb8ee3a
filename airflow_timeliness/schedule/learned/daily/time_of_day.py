"""The time of day at which a source delivers: a recent level, plus what the calendar adds on certain dates."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from airflow_timeliness.schedule.learned.daily.history import DateHistory
from airflow_timeliness.schedule.learned.daily.workdays import Workdays
from airflow_timeliness.schedule.learned.units import (
    DAY_SECONDS,
    MINUTE_SECONDS,
    OBSERVATIONS_NEEDED,
    Ints,
    first_of,
    middle,
    month,
    week,
    weekday,
)

_LEVEL_DATES = 21
_WEEKDAY_DATES = 56
_LEAST_EFFECT = 10 * MINUTE_SECONDS
_KINDS = 32
"""No calendar sorts dates into more kinds than this."""


class TimeOfDay:
    def __init__(self, history: DateHistory, workdays: Workdays) -> None:
        self._day_start = history.day_start
        self._workdays = workdays
        dates = history.dates
        recent = slice(-_WEEKDAY_DATES, None)
        self._by_weekday = _effects(
            weekday(dates[recent]), _against_period(history.clocks[recent], week(dates[recent]))
        )
        clocks = history.clocks - self._by_weekday[weekday(dates)]
        self._by_place: dict[int, Ints] = {}
        self._level = _level(self._without_month_effects(dates, clocks))

    def _without_month_effects(self, dates: Ints, clocks: Ints) -> Ints:
        """Fits them one way of counting at a time, first the way that explains most."""
        months = month(dates)
        deviations = _against_period(clocks, months)
        # Where most dates have no effect, their spread is a drift through the month, which would pass for one.
        drift = 3 * middle(np.abs(deviations)) if len(dates) > 4 * (months[-1] - months[0] + 1) else 0
        least = max(drift, _LEAST_EFFECT)
        if not _may_have_effects(deviations, least):
            return clocks
        places = dict(enumerate(self._places_in_month(dates, months)))
        while found := {
            counting: effects for counting in places if (effects := _effects(places[counting], deviations, least)).any()
        }:
            _, best = min((np.abs(deviations - found[each][places[each]]).sum(), each) for each in found)
            self._by_place[best] = found[best]
            explained = found[best][places.pop(best)]
            clocks, deviations = clocks - explained, deviations - explained
        return clocks

    def on(self, dates: Ints) -> Ints:
        """Seconds from each date's midnight."""
        clocks = self._level + self._by_weekday[weekday(dates)]
        if self._by_place:
            for counting, places in enumerate(self._places_in_month(dates, month(dates))):
                if counting in self._by_place:
                    clocks += self._by_place[counting][places]
        return np.minimum(np.maximum(clocks, self._day_start), self._day_start + DAY_SECONDS - 1)

    def _places_in_month(self, dates: Ints, months: Ints) -> Iterator[Ints]:
        """Days from the month's end and start, then business days likewise."""
        firsts = first_of(np.arange(months[0], months[-1] + 2))
        first, following = firsts[months - months[0]], firsts[months - months[0] + 1]
        yield np.minimum(following - dates, 4)
        yield dates - first
        yield np.minimum(self._workdays.count(dates, following), 4)
        yield np.minimum(self._workdays.count(first, dates + 1), 6)


def _level(clocks: Ints) -> int:
    """The median of recent dates, or of the last few where those have all moved away from it."""
    recent = clocks[-_LEVEL_DATES:]
    level = middle(recent)
    deviations = recent - level
    moved = deviations[-OBSERVATIONS_NEEDED:]
    noise = 3 * middle(np.abs(deviations))
    if len(recent) > OBSERVATIONS_NEEDED and (moved.min() > noise or moved.max() < -noise):
        return level + middle(moved)
    latest = deviations[-7:]
    if abs(middle(latest)) > noise:
        return level + middle(latest)
    return level


def _against_period(clocks: Ints, periods: Ints) -> Ints:
    """Each clock less the median of its week or month, which takes out drift and changes of schedule."""
    periods = np.append(0, (periods[1:] != periods[:-1]).cumsum())
    ordered, starts, counts = _sorted_by_kind(periods, clocks, 0)
    medians: Ints = ordered[starts + (counts - 1) // 2]
    return clocks - medians[periods]


def _effects(kinds: Ints, deviations: Ints, least: int = _LEAST_EFFECT) -> Ints:
    """Per kind of date, its median deviation if three quarters of its dates stand clear of the noise, or else zero."""
    effects = np.zeros(_KINDS, dtype=np.int64)
    if not _may_have_effects(deviations, least):
        return effects
    ordered, starts, counts = _sorted_by_kind(kinds, deviations, _KINDS)
    quarter = counts // 4
    low, medians, high = ordered.take(starts + np.array([quarter, counts // 2, counts - 1 - quarter]), mode="clip")
    noise = max(least, 3 * middle(np.abs(deviations - medians[kinds])))
    return np.where((counts >= OBSERVATIONS_NEEDED) & ((low > noise) | (high < -noise)), medians, effects)


def _may_have_effects(deviations: Ints, least: int) -> bool:
    return bool(np.count_nonzero(np.abs(deviations) > least) >= OBSERVATIONS_NEEDED)


def _sorted_by_kind(kinds: Ints, values: Ints, least_kinds: int) -> tuple[Ints, Ints, Ints]:
    """The values in order of kind and then size, with where each kind starts and how many it has."""
    counts = np.bincount(kinds, minlength=least_kinds)
    return values[np.lexsort((values, kinds))], counts.cumsum() - counts, counts
