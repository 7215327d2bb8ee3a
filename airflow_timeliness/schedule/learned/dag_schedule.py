"""What the recording DAG's runs have told of its schedule. It stands in for history while there is little."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median_low
from typing import Any

from dateutil.relativedelta import relativedelta

from airflow_timeliness.schedule.learned.units import DAY
from airflow_timeliness.schedule.terms import Arrival

_LAGS_KEPT = 5
_MEAN_MONTH = 30.44 * DAY


@dataclass(frozen=True)
class DagSchedule:
    next_run: datetime | None = None
    period: int = 0
    """Seconds from the latest scheduled run to the one after it. Zero if unknown."""
    lags: tuple[int, ...] = ()
    """Seconds from the start of recent scheduled runs to their deliveries."""

    def after(self, arrival: Arrival) -> DagSchedule:
        run = arrival.run
        started = run.scheduled_for if run else None
        following = run.next_scheduled_for if run else None
        period, lags = self.period, self.lags
        if run and started and following and following > started:
            step = following - started
            if run.run_type == "scheduled":
                period = int(step.total_seconds())
                # A run that delivers long after it was due is catching up, as the first does when a DAG is unpaused.
                if timedelta(0) <= arrival.at - started <= max(step / 4, min(step, timedelta(hours=12))):
                    lags = (*lags, int((arrival.at - started).total_seconds()))[-_LAGS_KEPT:]
            if following <= arrival.at and run.run_type != "manual" and not self._is_ahead(arrival):
                following = _first_step_after(following, step, arrival.at)
        ahead = [following] if following and following > arrival.at else []
        if self.next_run and self._is_ahead(arrival):
            ahead.append(self.next_run)  # Of several recording DAGs, the one that runs first sets the pace.
        return DagSchedule(min(ahead).astimezone(UTC) if ahead else None, period, lags)

    def _is_ahead(self, arrival: Arrival) -> bool:
        """Whether the run that was known to be next is still to come."""
        started = arrival.run.scheduled_for if arrival.run else None
        return self.next_run is not None and self.next_run > max(arrival.at, started or arrival.at)

    def next_delivery(self) -> datetime | None:
        return self.next_run and self.next_run + timedelta(seconds=median_low(self.lags or (0,)))

    def delivery_after(self, moment: datetime) -> datetime | None:
        """Supposes that the runs go on at the same distance, which only a week or more makes likely."""
        delivery = self.next_delivery()
        if delivery is None or self.period < 6 * DAY:
            return None
        return _first_step_after(delivery, timedelta(seconds=self.period), moment)

    def to_json(self) -> dict[str, Any]:
        return {"next_run": self.next_run and self.next_run.isoformat(), "period": self.period, "lags": list(self.lags)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> DagSchedule:
        return cls(data["next_run"] and datetime.fromisoformat(data["next_run"]), data["period"], tuple(data["lags"]))


def _first_step_after(start: datetime, step: timedelta, moment: datetime) -> datetime:
    months = round(step.total_seconds() / _MEAN_MONTH)
    if not months or abs(step.total_seconds() - months * _MEAN_MONTH) > 2.5 * DAY:
        return start + max(0, (moment - start) // step + 1) * step
    steps = max(0, ((moment.year - start.year) * 12 + moment.month - start.month) // months - 1)
    while (found := start + relativedelta(months=steps * months)) <= moment:
        steps += 1
    return found
