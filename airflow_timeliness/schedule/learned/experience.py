"""What the model remembers of one source."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from operator import sub
from typing import Any

from airflow_timeliness.schedule.learned.dag_schedule import DagSchedule
from airflow_timeliness.schedule.learned.units import DAY

REMEMBERED_DAYS = 372
"""A year and a week, so that last year's holidays and all twelve month ends are in view."""
FEWEST_REMEMBERED = 36
"""A sparse source keeps this many dates, however old."""


@dataclass(frozen=True)
class Experience:
    """One entry per date with a delivery, oldest first, in five columns of whole numbers. Durations are seconds."""

    lasts: tuple[int, ...] = ()
    """The wall time of the date's last delivery."""
    spans: tuple[int, ...] = ()
    """From its first delivery to its last."""
    pauses: tuple[int, ...] = ()
    """The longest silence between two of its deliveries."""
    errors: tuple[int, ...] = ()
    """How long after its expectation the first delivery came: that is the one which meets or misses the deadline."""
    predicted_gaps: tuple[int, ...] = ()
    """The gap in days behind that expectation. Zero where there was none to judge by: at the start or after a break."""

    holidays: tuple[int, ...] = ()
    """The holidays among the remembered dates, kept because a year of look-ups costs more than a prediction."""
    last_at: datetime | None = None
    """The latest delivery, even if it taught nothing."""
    break_pending: bool = False
    """A break lies since the last entry."""
    manual_dates_to_ignore: int = 0
    """Counts down the dates with only manual runs. At zero they are no longer exceptions, but the source's way."""
    dag: DagSchedule = field(default_factory=DagSchedule)

    def with_new_date(self, wall: int, error: int, predicted_gap: int, holidays: tuple[int, ...]) -> Experience:
        too_old = bisect_left(self.lasts, wall - REMEMBERED_DAYS * DAY)
        kept = slice(max(0, min(too_old, len(self.lasts) + 1 - FEWEST_REMEMBERED)), None)
        lasts = (*self.lasts[kept], wall)
        return replace(
            self,
            lasts=lasts,
            spans=(*self.spans[kept], 0),
            pauses=(*self.pauses[kept], 0),
            errors=(*self.errors[kept], error),
            predicted_gaps=(*self.predicted_gaps[kept], predicted_gap),
            # Business days are counted from the start of the oldest entry's month.
            holidays=tuple(day for day in sorted({*self.holidays, *holidays}) if day >= lasts[0] // DAY - 31),
        )

    def with_same_date(self, wall: int, pause: int) -> Experience:
        later_by = max(0, wall - self.lasts[-1])  # The wall clock goes back when daylight saving ends.
        return replace(
            self,
            lasts=(*self.lasts[:-1], self.lasts[-1] + later_by),
            spans=(*self.spans[:-1], self.spans[-1] + later_by),
            pauses=(*self.pauses[:-1], max(self.pauses[-1], pause)),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "steps": list(map(sub, self.lasts, (0, *self.lasts))),  # Half the digits of the wall times themselves.
            "spans": list(self.spans),
            "pauses": list(self.pauses),
            "errors": list(self.errors),
            "predicted_gaps": list(self.predicted_gaps),
            "holidays": list(self.holidays),
            "last_at": self.last_at and self.last_at.isoformat(),
            "break_pending": self.break_pending,
            "manual_dates_to_ignore": self.manual_dates_to_ignore,
            "dag": self.dag.to_json(),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Experience:
        return cls(
            lasts=tuple(accumulate(data["steps"])),
            spans=tuple(data["spans"]),
            pauses=tuple(data["pauses"]),
            errors=tuple(data["errors"]),
            predicted_gaps=tuple(data["predicted_gaps"]),
            holidays=tuple(data["holidays"]),
            last_at=data["last_at"] and datetime.fromisoformat(data["last_at"]),
            break_pending=data["break_pending"],
            manual_dates_to_ignore=data["manual_dates_to_ignore"],
            dag=DagSchedule.from_json(data["dag"]),
        )
