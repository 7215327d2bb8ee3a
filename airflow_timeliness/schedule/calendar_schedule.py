"""Which calendar deadline a delivery meets. In doubt it meets none: a false alert is better than a hidden miss."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from statistics import median
from typing import Any, Self

from airflow_timeliness.common.durations import Span
from airflow_timeliness.common.text import counted
from airflow_timeliness.common.times import moment_text
from airflow_timeliness.rules.calendars import DAY, Calendar, instant, window_opens
from airflow_timeliness.rules.models import CalendarRule
from airflow_timeliness.schedule.terms import Arrival, Due, Run, Schedule, Skip, Step

Leads = tuple[float, ...]
"""How many seconds before their deadlines the latest In Time deliveries came that met one."""
_LEADS_KEPT = 5


@dataclass(frozen=True)
class _Verdict:
    meets: bool
    why: str
    too_early: bool = False


@dataclass(frozen=True)
class CalendarSchedule(Schedule[Leads]):
    calendar: Calendar
    earliest: time | Span | None
    lookback = 100

    @classmethod
    def of(cls, rule: CalendarRule) -> Self:
        return cls(rule.calendar(), rule.earliest)

    def deliver(self, pending: Due | None, memory: Leads, arrival: Arrival, *, after_break: bool) -> Step[Leads]:
        delayed = pending is not None and arrival.at > pending.deadline
        deadline = self.calendar.not_before(arrival.at) if pending is None or delayed else pending.deadline
        previous = self.calendar.before(deadline)
        verdict = self._verdict(arrival, previous, deadline, memory, delayed)
        which = f"the deadline of {moment_text(deadline, self.calendar.zone)}"
        if not verdict.meets:
            advice = self._advice(arrival.at, previous, deadline) if verdict.too_early and not delayed else ""
            return Step(Due(deadline), memory, f"Does not meet {which}: {verdict.why}.", advice)
        if not delayed:
            memory = (*memory, (deadline - arrival.at).total_seconds())[-_LEADS_KEPT:]
        return Step(Due(self.calendar.after(deadline)), memory, f"Meets {which}: {verdict.why}.")

    def _verdict(
        self, arrival: Arrival, previous: datetime, deadline: datetime, leads: Leads, delayed: bool
    ) -> _Verdict:
        run = arrival.run
        if arrival.at <= previous:
            return _Verdict(False, "the deadline before it had not passed yet")
        if run and run.scheduled_for and run.scheduled_for < previous:
            return _Verdict(False, "its run was scheduled for an earlier period")
        if earliest := self._earliest(previous, deadline):
            if arrival.at < earliest:
                return _Verdict(False, "it came before the rule's earliest", too_early=True)
            return _Verdict(True, "it came at or after the rule's earliest")
        if run and _is_last_scheduled_run(run, previous, deadline):
            return _Verdict(True, "it is from the DAG's last scheduled run before then")
        if arrival.at < window_opens(previous, deadline, self.calendar.zone):
            return _Verdict(False, "it came too long before", too_early=True)
        if not delayed or arrival.at == deadline:
            return _Verdict(True, "it came in the window before")
        usual_lead = timedelta(seconds=median(leads or [0]))
        if abs(arrival.at - (deadline - usual_lead)) < abs(arrival.at - (previous - usual_lead)):
            return _Verdict(True, "it came near the usual time for that one")
        return _Verdict(False, "it came nearer to the usual time for the one before")

    def _earliest(self, previous: datetime, deadline: datetime) -> datetime | None:
        zone = self.calendar.zone
        if isinstance(self.earliest, Span):
            return self.earliest.added_to(deadline, zone, -1)
        if self.earliest is None:
            return None
        day = previous.astimezone(zone).date()
        first = instant(day, self.earliest, zone)
        first = first if first > previous else instant(day + DAY, self.earliest, zone)
        # With several deadlines a day, the time lies before only one of them. No delivery could meet the others.
        return first if first < deadline else None

    def _advice(self, came_at: datetime, previous: datetime, deadline: datetime) -> str:
        local = came_at.astimezone(self.calendar.zone)
        full_hour = came_at - timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
        if previous < full_hour < previous + timedelta(hours=23):
            earliest = f"{local:%H}:00"
        else:
            hours = math.ceil((deadline - came_at) / timedelta(hours=1))
            earliest = f"{counted(hours, 'hour') if hours < 48 else counted(math.ceil(hours / 24), 'day')} before"
        return (
            f"The delivery of {moment_text(came_at, self.calendar.zone)} came too early to count for this deadline. "
            f'If it should have, add earliest: "{earliest}" to the rule.'
        )

    def start(self, moment: datetime, memory: Leads) -> Due:
        return Due(self.calendar.not_before(moment))

    def advance(self, pending: Due, moment: datetime, memory: Leads) -> Due:
        return Due(self.calendar.after(moment))

    def is_current(self, pending: Due, last_delivered_at: datetime, moment: datetime) -> bool:
        previous = self.calendar.before(pending.deadline)
        return moment > previous and moment >= window_opens(previous, pending.deadline, self.calendar.zone)

    def skip_around(self, pending: Due, now: datetime, memory: Leads) -> Skip:
        skip, expected_at = super().skip_around(pending, now, memory), pending.expected_at
        # The deadline before may be much nearer than the one after.
        halfway_back = expected_at - (expected_at - self.calendar.before(expected_at)) / 2
        return replace(skip, starts_at=max(skip.starts_at, halfway_back))

    def load(self, stored: Any) -> Leads:
        return tuple(stored or ())

    def dump(self, memory: Leads) -> Any:
        return list(memory)


def _is_last_scheduled_run(run: Run, previous: datetime, deadline: datetime) -> bool:
    if run.run_type != "scheduled" or run.scheduled_for is None or run.next_scheduled_for is None:
        return False
    return previous < run.scheduled_for < deadline <= run.next_scheduled_for
