"""``learned``: the model of the ``learned`` package, as one more schedule."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import pendulum

from airflow_timeliness.common.durations import Span
from airflow_timeliness.rules.calendars import window_opens
from airflow_timeliness.rules.days_off import DaysOff
from airflow_timeliness.rules.models import Learned
from airflow_timeliness.schedule.learned import Experience, Learner
from airflow_timeliness.schedule.terms import Arrival, Due, Schedule, Step


@dataclass(frozen=True)
class LearnedSchedule(Schedule[Experience | None]):
    learner: Learner
    zone: pendulum.Timezone
    holidays: DaysOff
    # Over a year of a source that delivers a dozen times a day, and a bound on the work for a busier one.
    lookback = 5000

    @classmethod
    def of(cls, rule: Learned) -> Self:
        return cls(
            Learner(rule.zone, rule.holidays.is_holiday, rule.sensitivity, rule.memory), rule.zone, rule.holidays
        )

    def deliver(
        self, pending: Due | None, memory: Experience | None, arrival: Arrival, *, after_break: bool
    ) -> Step[Experience | None]:
        experience = self.learner.observe(memory or Experience(), arrival, after_break=after_break)
        due = self.learner.expect(experience)
        advice = ""
        if interval := self.learner.suggested_interval(experience):
            advice = (
                "This source delivers several times a day, and a learned deadline only notices a day without any. "
                f'To be told sooner, use {{"mode": "time_between", "interval": "{Span(exact=interval)}"}}.'
            )
        return Step(due, experience, f"Next expected: {due.explanation}.", advice)

    def start(self, moment: datetime, memory: Experience | None) -> Due | None:
        return None if memory is None else self.learner.expect_after(memory, moment)

    def advance(self, pending: Due, moment: datetime, memory: Experience | None) -> Due:
        assert memory is not None, "a learned deadline comes from experience"
        return self.learner.expect_after(memory, moment)

    def is_current(self, pending: Due, last_delivered_at: datetime, moment: datetime) -> bool:
        opens = window_opens(last_delivered_at, pending.expected_at, self.zone)
        return last_delivered_at < opens <= moment

    def due_from(self, memory: Experience | None, earlier: Schedule[Any]) -> Due | None:
        # Sensitivity and memory change how experience is read, not what is in it.
        alike = isinstance(earlier, LearnedSchedule) and (earlier.zone, earlier.holidays) == (self.zone, self.holidays)
        return self.learner.expect(memory) if alike and memory is not None else None

    def load(self, stored: Any) -> Experience | None:
        return None if stored is None else Experience.from_json(stored)

    def dump(self, memory: Experience | None) -> Any:
        return None if memory is None else memory.to_json()
