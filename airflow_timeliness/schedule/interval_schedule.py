"""``time_between``: the deadline is the last delivery plus an interval."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import pendulum

from airflow_timeliness.common.durations import Span
from airflow_timeliness.rules.models import TimeBetween
from airflow_timeliness.schedule.terms import Arrival, Due, Schedule, Skip, Step


@dataclass(frozen=True)
class IntervalSchedule(Schedule[None]):
    interval: Span
    zone: pendulum.Timezone
    lookback = 1

    @classmethod
    def of(cls, rule: TimeBetween) -> Self:
        return cls(rule.interval, rule.zone)

    def deliver(self, pending: Due | None, memory: None, arrival: Arrival, *, after_break: bool) -> Step[None]:
        return Step(self.start(arrival.at, None), None, f"The next one is due within {self.interval}.")

    def start(self, moment: datetime, memory: None) -> Due:
        return Due(self.interval.added_to(moment, self.zone))

    def advance(self, pending: Due, moment: datetime, memory: None) -> Due:
        steps = max((moment - pending.expected_at) // self.interval.longest, 0)
        while (slot := self.interval.added_to(pending.expected_at, self.zone, steps)) <= moment:
            steps += 1
        return Due(slot)

    def is_current(self, pending: Due, last_delivered_at: datetime, moment: datetime) -> bool:
        return False

    def skip_around(self, pending: Due, now: datetime, memory: None) -> Skip:
        return Skip(pending.expected_at, pending.expected_at)

    def load(self, stored: Any) -> None:
        return None

    def dump(self, memory: None) -> Any:
        return None
