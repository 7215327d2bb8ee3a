"""The gap, the time of day and the margin, put together for one state of a source's experience."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import date

import numpy as np

from airflow_timeliness.schedule.learned.experience import Experience
from airflow_timeliness.schedule.learned.gap import choose_pattern
from airflow_timeliness.schedule.learned.history import History
from airflow_timeliness.schedule.learned.margin import fit_margin, floor, weights_by_age
from airflow_timeliness.schedule.learned.patterns import Interval
from airflow_timeliness.schedule.learned.time_of_day import TimeOfDay
from airflow_timeliness.schedule.learned.units import DAY, HOUR, Ints, calendar_date
from airflow_timeliness.schedule.learned.workdays import Workdays

_SAME_WEEKDAY_WEIGHT = 6
"""The errors that followed this weekday weigh as much as those of the other six together."""
_HABIT_DATES = slice(-29, -1)
"""Four weeks, without the date that is still going on."""


class Forecast:
    """Works in dates and wall times."""

    def __init__(self, experience: Experience, is_holiday: Callable[[date], bool]) -> None:
        self.history = History(experience)
        self._is_holiday = is_holiday
        self._holidays = set(experience.holidays)
        self._known_until = experience.lasts[-1] // DAY
        self._looked_up: set[int] = set()
        self._workdays = Workdays(self._holidays)
        self.pattern = choose_pattern(self.history, self._workdays)
        self._time_of_day = TimeOfDay(self.history, self._workdays)

    def date_after_delivery(self, day: int) -> int:
        return self._minding_holidays(day, lambda: int(self.pattern.following(np.array([day]), self._workdays)[0]))

    def slot_after(self, day: int) -> int:
        return self._minding_holidays(day, lambda: self.pattern.slot_after(day, self._workdays))

    def slot_before(self, day: int) -> int:
        slots = self.pattern.slots(day, day, self._workdays)
        return int(slots[slots < day][-1])

    def _minding_holidays(self, start: int, find: Callable[[], int]) -> int:
        """Look up the holidays around the way to a date, and find it again for as long as new ones turn up."""
        while True:
            found = find()
            unknown = set(range(max(start - 31, self._known_until), found + 32)) - self._looked_up
            self._looked_up |= unknown
            if not (new := set(holidays_among(unknown, self._is_holiday)) - self._holidays):
                return found
            self._holidays |= new
            self._workdays = Workdays(self._holidays)

    def expected_on(self, day: int) -> int:
        return day * DAY + int(self._time_of_day.on(np.array([day]))[0])

    def slot_is_ahead(self, wall: int) -> bool:
        """Whether a delivery is expected later on the same date."""
        day = self.history.date_of(wall)
        return self.slot_after(day - 1) == day and self.expected_on(day) > wall

    def more_to_come(self, wall: int) -> bool:
        """Whether a delivery at this time of day has always been followed by another on its date."""
        history = self.history
        day = history.date_of(wall)
        soon = wall - day * DAY + HOUR
        begun = history.first_clocks[_HABIT_DATES] <= soon
        return bool(
            begun.sum() >= 7 and history.clocks[_HABIT_DATES][begun].min() > soon and self.expected_on(day) > wall
        )

    def margin(self, start: int, gap: int, sensitivity: str, memory: str) -> int:
        """For the delivery that is expected ``gap`` days after the date ``start``."""
        history = self.history
        least = floor(max(gap, 1))
        if not len(history.gaps):
            return least
        weights = weights_by_age(history.dates[-1] - history.gap_ends, memory)
        if gap:
            errors = self._errors()
            past_gaps = history.predicted_gaps[history.judged]
            if history.usual_gap < 7:
                weights[(history.gap_starts % 7 == start % 7) & (past_gaps == gap)] *= _SAME_WEEKDAY_WEIGHT
        else:
            errors = history.clocks[history.judged] - self._time_of_day.on(history.gap_ends)
        return fit_margin(
            errors,
            weights,
            least=least,
            most=int(history.gap_ends[-1] - history.gap_ends[0]) * DAY,
            usual_gap=history.usual_gap,
            sensitivity=sensitivity,
        )

    def _errors(self) -> Ints:
        """Past errors, without the part that was the model's own and not the source's."""
        history, pattern = self.history, self.pattern
        errors = history.errors[history.judged]
        due = pattern.following(history.gap_starts, self._workdays)
        arrived = history.gap_ends * DAY + history.first_clocks[history.judged]
        in_hindsight = arrived - due * DAY - self._time_of_day.on(due)
        # A delivery that was late only because its pattern was not known yet.
        revised = (due == history.gap_ends) & (errors > floor(1)) & (in_hindsight < errors - floor(1))
        if isinstance(pattern, Interval) and pattern.days > 1:
            # The median gap of an irregular source wanders, which would add to the spread of its errors.
            past_gaps = history.predicted_gaps[history.judged]
            revised |= (2 * past_gaps > pattern.days) & (past_gaps < 2 * pattern.days)
        return np.where(revised, in_hindsight, errors)


def holidays_among(days: Iterable[int], is_holiday: Callable[[date], bool]) -> tuple[int, ...]:
    return tuple(day for day in days if is_holiday(calendar_date(day)))
