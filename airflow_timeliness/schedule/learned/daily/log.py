"""What is remembered of a source's dates."""

from __future__ import annotations

from bisect import bisect_left
from typing import Self

from pydantic import model_validator

from airflow_timeliness.schedule.learned.stored import Stored
from airflow_timeliness.schedule.learned.units import DAY_SECONDS

REMEMBERED_DAYS = 372
"""A year and a week, so that last year's holidays and all twelve month ends are in view."""
FEWEST_REMEMBERED = 36
"""A sparse source keeps this many dates, however old."""


class DateLog(Stored):
    """One entry per date with a delivery, oldest first, in five columns of whole numbers. Durations are seconds."""

    lasts: tuple[int, ...] = ()
    """The wall time of the date's last delivery."""
    spans: tuple[int, ...] = ()
    """From its first delivery to its last."""
    counts: tuple[int, ...] = ()
    """Its deliveries, with a burst or those of one run counted once."""
    errors: tuple[int, ...] = ()
    """How long after its expectation the first delivery came: that is the one which meets or misses the deadline."""
    predicted_gaps: tuple[int, ...] = ()
    """The gap in days behind that expectation. Zero where there was none to judge by: at the start or after a break."""

    holidays: tuple[int, ...] = ()
    """The holidays among the remembered dates, kept because a year of look-ups costs more than a prediction."""

    @model_validator(mode="after")
    def _columns_match(self) -> Self:
        if len({*map(len, (self.lasts, self.spans, self.counts, self.errors, self.predicted_gaps))}) > 1:
            raise ValueError("the columns differ in length")
        return self

    def with_new_date(self, wall: int, error: int, predicted_gap: int, holidays: tuple[int, ...]) -> Self:
        too_old = bisect_left(self.lasts, wall - REMEMBERED_DAYS * DAY_SECONDS)
        kept = slice(max(0, min(too_old, len(self.lasts) + 1 - FEWEST_REMEMBERED)), None)
        lasts = (*self.lasts[kept], wall)
        # Business days are counted from the start of the oldest entry's month.
        oldest_needed = lasts[0] // DAY_SECONDS - 31
        return self.but(
            lasts=lasts,
            spans=(*self.spans[kept], 0),
            counts=(*self.counts[kept], 1),
            errors=(*self.errors[kept], error),
            predicted_gaps=(*self.predicted_gaps[kept], predicted_gap),
            holidays=tuple(day for day in sorted({*self.holidays, *holidays}) if day >= oldest_needed),
        )

    def with_same_date(self, wall: int, *, in_burst: bool) -> Self:
        later_by = max(0, wall - self.lasts[-1])  # The wall clock goes back when daylight saving ends.
        return self.but(
            lasts=(*self.lasts[:-1], self.lasts[-1] + later_by),
            spans=(*self.spans[:-1], self.spans[-1] + later_by),
            counts=self.counts if in_burst else (*self.counts[:-1], self.counts[-1] + 1),
        )
