"""The values that every schedule works with. All moments are aware datetimes in UTC."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum


class Status(StrEnum):
    IN_TIME = "In Time"
    DELAYED = "Delayed"
    NOT_TRACKED = "Not Tracked"


@dataclass(frozen=True)
class Run:
    """The DAG run that saw a delivery."""

    run_type: str
    """Airflow's word for it: ``scheduled``, ``manual``, ``backfill``, ``asset_triggered``, ..."""
    scheduled_for: datetime | None = None
    """When the run was meant to start. For a backfill or a cleared run, that is long before the delivery."""
    next_scheduled_for: datetime | None = None
    """When the DAG's following scheduled run is meant to start, if it has one."""


@dataclass(frozen=True)
class Arrival:
    """A delivery before it is judged."""

    at: datetime
    run: Run | None = None


@dataclass(frozen=True)
class Due:
    """When a delivery is wanted."""

    expected_at: datetime
    margin: timedelta = timedelta(0)
    explanation: str = ""
    """How a learned expectation came about. A stated rule speaks for itself."""

    @property
    def deadline(self) -> datetime:
        return self.expected_at + self.margin
