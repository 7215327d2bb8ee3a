"""Holidays and business days, for arrays of dates."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np

from airflow_timeliness.schedule.learned.units import Flags, Ints


class Workdays:
    """The week less its weekend (Monday is 0) and the given holidays."""

    def __init__(self, holidays: Iterable[int], weekend: Collection[int]) -> None:
        dates = np.array(sorted(holidays), dtype=np.int64)
        self._calendar = np.busdaycalendar(
            [day not in weekend for day in range(7)], holidays=dates.astype("datetime64[D]")
        )
        self._holidays = np.append(dates, np.iinfo(np.int64).max)  # The end mark keeps every search in bounds.

    def is_holiday(self, dates: Ints) -> Flags:
        found: Flags = self._holidays[self._holidays.searchsorted(dates)] == dates
        return found

    def step(self, dates: Ints, by: Ints | int = 0, roll: Literal["forward", "backward"] = "forward") -> Ints:
        """Roll each date to a business day, then go ``by`` business days on."""
        return np.busday_offset(dates.astype("datetime64[D]"), by, roll=roll, busdaycal=self._calendar).astype(np.int64)

    def count(self, starts: Ints, ends: Ints) -> Ints:
        """The business days from each start up to, but without, its end."""
        return np.busday_count(starts.astype("datetime64[D]"), ends.astype("datetime64[D]"), busdaycal=self._calendar)

    def off_holidays(self, dates: Ints) -> Ints:
        """What is due on a holiday moves to the next business day, as under a stated rule."""
        on_holiday = self.is_holiday(dates)
        return np.where(on_holiday, self.step(dates), dates) if on_holiday.any() else dates
