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
    latest_run: datetime | None = None
    """When the latest scheduled run that delivered was meant to start."""
    next_run: datetime | None = None
    period: int = 0
    """Seconds from the latest scheduled run to the one after it. Zero if unknown."""
    lags: tuple[int, ...] = ()
    """Seconds from the start of recent scheduled runs to their deliveries."""

    def after(self, arrival: Arrival) -> DagSchedule:
        run = arrival.run
        started = run.scheduled_for if run else None
        following = run.next_scheduled_for if run else None
        latest_run, period, lags = self.latest_run, self.period, self.lags
        on_schedule = run is not None and run.run_type == "scheduled" and not self.is_rerun(arrival)
        if on_schedule and started:
            latest_run = max(started, latest_run or started).astimezone(UTC)
        if run and started and following and following > started:
            step = following - started
            if on_schedule:
                period = int(step.total_seconds())
                # A run that delivers long after it was due is catching up, as the first does when a DAG is unpaused.
                if timedelta(0) <= arrival.at - started <= max(step / 4, min(step, timedelta(hours=12))):
                    lags = (*lags, int((arrival.at - started).total_seconds()))[-_LAGS_KEPT:]
            if following <= arrival.at and run.run_type != "manual" and not self._is_ahead(arrival):
                following = _first_step_after(following, step, arrival.at)
        ahead = [following] if following and following > arrival.at else []
        if self.next_run and self._is_ahead(arrival):
            ahead.append(self.next_run)  # Of several recording DAGs, the one that runs first sets the pace.
        return DagSchedule(latest_run, min(ahead).astimezone(UTC) if ahead else None, period, lags)

    def is_rerun(self, arrival: Arrival) -> bool:
        """Whether an old scheduled run was cleared and has delivered again."""
        run = arrival.run
        if not (run and run.run_type == "scheduled" and run.scheduled_for and self.latest_run):
            return False
        return run.scheduled_for <= self.latest_run and arrival.at - run.scheduled_for > timedelta(days=1)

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
        return {
            "latest_run": self.latest_run and self.latest_run.isoformat(),
            "next_run": self.next_run and self.next_run.isoformat(),
            "period": self.period,
            "lags": list(self.lags),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> DagSchedule:
        latest_run, next_run = (data[key] and datetime.fromisoformat(data[key]) for key in ("latest_run", "next_run"))
        return cls(latest_run, next_run, data["period"], tuple(data["lags"]))


def _first_step_after(start: datetime, step: timedelta, moment: datetime) -> datetime:
    months = round(step.total_seconds() / _MEAN_MONTH)
    if not months or abs(step.total_seconds() - months * _MEAN_MONTH) > 2.5 * DAY:
        return start + max(0, (moment - start) // step + 1) * step
    steps = max(0, ((moment.year - start.year) * 12 + moment.month - start.month) // months - 1)
    while (found := start + relativedelta(months=steps * months)) <= moment:
        steps += 1
    return found
