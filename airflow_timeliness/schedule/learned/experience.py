"""What the model remembers of one source."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Literal

from pydantic import AwareDatetime, model_validator

from airflow_timeliness.schedule.learned.dag_schedule import DagSchedule
from airflow_timeliness.schedule.learned.daily.log import DateLog
from airflow_timeliness.schedule.learned.intraday.log import GAPS_REMEMBERED_DAYS, GapLog
from airflow_timeliness.schedule.learned.stored import Stored


class Experience(Stored):
    """It does not depend on ``sensitivity``, ``memory`` or ``granularity``, which only say how it is read."""

    version: Literal[2] = 2
    dates: DateLog = DateLog()
    gaps: GapLog = GapLog()
    dag: DagSchedule = DagSchedule()
    is_intraday: bool = False
    """Several deliveries a day are the source's habit."""
    last_at: AwareDatetime | None = None
    """The latest delivery, even if it taught nothing."""
    last_run: AwareDatetime | None = None
    """When the run behind that delivery was meant to start."""
    break_pending: bool = False
    """A break lies since the last delivery that taught something."""
    manual_dates_to_ignore: int = 0
    """Counts down the dates with only manual runs. At zero they are no longer exceptions, but the source's way."""
    lacks_gaps: bool = False
    """It comes from version 1, which kept one entry a date, and the source has had dates with more."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and "steps" in stored):
            return stored
        try:
            dates = {key: stored[key] for key in ("spans", "errors", "predicted_gaps", "holidays")}
            counts = [2 if span else 1 for span in stored["spans"]]  # The least that each date had.
            return {key: stored[key] for key in ("last_at", "break_pending", "manual_dates_to_ignore")} | {
                "dates": dates | {"lasts": list(accumulate(stored["steps"])), "counts": counts},
                "dag": stored["dag"] | {"has_lapsed": True},
                "lacks_gaps": any(stored["spans"][-GAPS_REMEMBERED_DAYS:]),
            }
        except (KeyError, TypeError) as error:
            raise ValueError(f"not a learned memory of version 1: {error!r}") from None
