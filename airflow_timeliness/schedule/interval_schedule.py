"""``time_between``: the deadline is the last delivery plus an interval."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pendulum

from airflow_timeliness.schedule.spelling import Span
from airflow_timeliness.schedule.terms import Arrival, Due, Schedule, Step


@dataclass(frozen=True)
class IntervalSchedule(Schedule[None]):
    interval: Span
    zone: pendulum.Timezone
    lookback = 1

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

    def load(self, stored: Any) -> None:
        return None

    def dump(self, memory: None) -> Any:
        return None
