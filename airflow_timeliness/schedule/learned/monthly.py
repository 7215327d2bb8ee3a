"""Deliveries at certain places in the month, however the source counts them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from airflow_timeliness.schedule.learned.history import History
from airflow_timeliness.schedule.learned.patterns import Pattern, listed, ordinal
from airflow_timeliness.schedule.learned.units import (
    OBSERVATIONS_NEEDED,
    WEEKDAY_NAMES,
    Ints,
    first_of,
    middle,
    month,
    weekday,
)
from airflow_timeliness.schedule.learned.workdays import Workdays


@dataclass(frozen=True)
class Counting:
    """One way to name a place in a month. Places are numbered from zero."""

    places: int
    dates: Callable[[Ints, Ints, Ints, Workdays], Ints]
    """From a column of months' first days, a column of their last days and a row of places."""
    name: Callable[[int], str]
    note: str = ""


def _day(first: Ints, last: Ints, place: Ints, _: Workdays) -> Ints:
    return np.minimum(first + place, last)


def _day_name(place: int) -> str:
    return "last day" if place == 30 else ordinal(place + 1)


def _from_end(place: int) -> str:
    return f"{ordinal(place + 1)} last" if place else "last"


_BY_DAY = Counting(31, _day, _day_name)
_COUNTINGS = (  # The plainest first: it wins where several fit alike.
    _BY_DAY,
    Counting(7, lambda first, last, place, _: last - place, lambda place: f"{_from_end(place)} day"),
    Counting(
        20, lambda first, last, place, work: work.step(first, place), lambda place: f"{ordinal(place + 1)} business day"
    ),
    Counting(
        5,
        lambda first, last, place, work: work.step(last, -place, "backward"),
        lambda place: f"{_from_end(place)} business day",
    ),
    Counting(
        31,
        lambda first, last, place, work: work.step(_day(first, last, place, work)),
        _day_name,
        " (or the next business day)",
    ),
    Counting(
        31,
        lambda first, last, place, work: work.step(_day(first, last, place, work), roll="backward"),
        _day_name,
        " (or the business day before)",
    ),
    Counting(
        28,
        lambda first, last, place, _: first + (place - weekday(first)) % 7 + place // 7 * 7,
        lambda place: f"{ordinal(place // 7 + 1)} {WEEKDAY_NAMES[place % 7]}",
    ),
    Counting(
        7,
        lambda first, last, place, _: last - (weekday(last) - place) % 7,
        lambda place: f"last {WEEKDAY_NAMES[place]}",
    ),
)


@dataclass(frozen=True)
class Monthly(Pattern):
    counting: Counting
    places: tuple[int, ...]
    every: int
    """One for monthly, three for quarterly."""
    anchor: int
    """A month with a delivery."""

    @property
    def reach(self) -> int:
        return 31 * self.every + 14

    def planned(self, start: int, end: int, workdays: Workdays) -> Ints:
        first, last = month(np.array([start, end]))
        months = np.arange(first + (self.anchor - first) % self.every, last + 1, self.every)[:, None]
        return self.counting.dates(first_of(months), first_of(months + 1) - 1, np.array(self.places), workdays).ravel()

    def describe(self) -> str:
        months = "the month" if self.every == 1 else f"every {ordinal(self.every)} month"
        return f"the {listed([self.counting.name(place) for place in self.places])} of {months}{self.counting.note}"


def fit_monthly(history: History, workdays: Workdays) -> Iterator[Monthly]:
    """The places that usually have a delivery, in each way of counting that has any."""
    delivery_months = month(history.dates)
    months, per_month = np.unique(delivery_months, return_counts=True)
    if len(months) < OBSERVATIONS_NEEDED:
        return
    every = middle(np.diff(months[-8:]))
    anchor = int(np.bincount(months[-5:] % every).argmax())
    recent = months[-12:, None]  # Months without a delivery are outages, and say nothing of the place.
    first, last = first_of(recent), first_of(recent + 1) - 1
    # Three months outweigh all before them, so a new place takes over as soon as it may.
    weights = 0.78 ** np.arange(len(recent))[::-1, None]
    room = max(middle(per_month[-5:]), int(per_month[-1]) if len(months) < 5 else 0)
    for counting in _COUNTINGS:
        dates = workdays.off_holidays(counting.dates(first, last, np.arange(counting.places), workdays))
        hits = history.dates.take(history.dates.searchsorted(dates), mode="clip") == dates
        counts = hits.sum(axis=0)
        if counts.max() < OBSERVATIONS_NEEDED:
            continue
        seen = (history.dates[0] <= dates) & (dates <= history.dates[-1])
        shares = (weights * hits).sum(axis=0) / np.maximum((weights * seen).sum(axis=0), 1e-9)
        usual = np.flatnonzero((shares > 0.5) & (counts >= OBSERVATIONS_NEEDED))
        if len(usual):
            best = usual[np.argsort(-shares[usual], kind="stable")[:room]]
            yield Monthly(counting, tuple(sorted(best.tolist())), every, anchor)
    if room == 1:  # Once a month, on no exact day.
        yield Monthly(_BY_DAY, (middle((history.dates - first_of(delivery_months))[-9:]),), every, anchor)
