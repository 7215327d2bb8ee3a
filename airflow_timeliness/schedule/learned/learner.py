"""Learns from each delivery and says when the next is due."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from airflow_timeliness.schedule.learned.experience import REMEMBERED_DAYS, Experience
from airflow_timeliness.schedule.learned.forecast import Forecast, holidays_among
from airflow_timeliness.schedule.learned.history import day_start
from airflow_timeliness.schedule.learned.interval import delivers_several_a_date, fitting_interval
from airflow_timeliness.schedule.learned.margin import MEMORIES, SENSITIVITIES
from airflow_timeliness.schedule.learned.units import DAY, HOUR, OBSERVATIONS_NEEDED, moment_of, wall_time
from airflow_timeliness.schedule.terms import Arrival, Due

_SHORT_HISTORY = 28
"""With fewer dates than this, a source that delivers most days may not have shown each weekday often enough."""


class _Slot(NamedTuple):
    at: datetime
    after: int
    """The date that the gap belongs to."""
    gap: int
    from_dag: bool = False


class Learner:
    def __init__(self, zone: ZoneInfo, is_holiday: Callable[[date], bool], sensitivity: str, memory: str) -> None:
        for key, value, allowed in (("sensitivity", sensitivity, SENSITIVITIES), ("memory", memory, MEMORIES)):
            if value not in allowed:
                raise ValueError(f"{key} must be one of {', '.join(allowed)}, not {value!r}")
        self._zone = zone
        self._is_holiday = is_holiday
        self._sensitivity = sensitivity
        self._memory = memory
        self._latest: tuple[Experience, Forecast] | None = None

    def observe(self, experience: Experience, arrival: Arrival, *, after_break: bool = False) -> Experience:
        """Take in a delivery.

        ``after_break`` says that a skip or a disabled period lay since the one before, so that the span between them
        is neither a gap nor an error.
        """
        at = max(arrival.at, experience.last_at or arrival.at).astimezone(UTC)
        wall = wall_time(at, self._zone)
        broken = after_break or experience.break_pending
        run_type = arrival.run.run_type if arrival.run else None
        to_ignore = experience.manual_dates_to_ignore
        if run_type not in (None, "manual", "backfill"):
            to_ignore = OBSERVATIONS_NEEDED + 1
        elif run_type == "manual" and experience.last_at:
            to_ignore -= to_ignore > 0 and wall // DAY > wall_time(experience.last_at, self._zone) // DAY
        # Repairs say nothing of when a source is due. Manual runs do only where they are all that it has.
        repair = run_type == "backfill" or (run_type == "manual" and to_ignore > 0) or experience.dag.is_rerun(arrival)
        teaches = not (repair and experience.lasts)
        return replace(
            self._learn(experience, at, broken) if teaches else experience,
            last_at=at,
            break_pending=broken and not teaches,
            manual_dates_to_ignore=to_ignore,
            dag=experience.dag.after(arrival),
        )

    def expect(self, experience: Experience) -> Due:
        """When the delivery after the last observed one is due."""
        return self._due(experience, self._pending(experience))

    def expect_after(self, experience: Experience, moment: datetime) -> Due:
        """The first predicted slot whose expectation is after ``moment``."""
        slot = self._pending(experience)
        if slot.at > moment:
            return self._due(experience, slot)
        if len(experience.lasts) <= OBSERVATIONS_NEEDED and (run := experience.dag.delivery_after(moment)):
            return self._due(experience, _Slot(run, slot.after, round(experience.dag.period / DAY), from_dag=True))
        forecast = self._forecast(experience)
        day = forecast.history.date_of(wall_time(moment, self._zone)) - 1
        # In its first week, a DAG may turn out not to run on the weekdays that have not come round yet.
        dates = forecast.history.dates
        unproven = set(range(7)) - set(dates % 7) if experience.dag.period and dates[-1] - dates[0] < 7 else set()
        given_until = day + 7
        while True:
            day = forecast.slot_after(day)
            if day % 7 in unproven and day <= given_until:
                continue
            if (at := moment_of(forecast.expected_on(day), self._zone)) > moment:
                before = forecast.slot_before(day)
                return self._due(experience, _Slot(at, before, day - before))

    def suggested_interval(self, experience: Experience) -> timedelta | None:
        """Where several deliveries a date are the habit, a round ``time_between`` interval that fits."""
        return fitting_interval(experience) if delivers_several_a_date(experience) else None

    def _learn(self, experience: Experience, at: datetime, broken: bool) -> Experience:
        wall = wall_time(at, self._zone)
        error = predicted_gap = 0
        known_until = wall // DAY - 32
        if experience.last_at:
            start = day_start(experience)
            if (wall - start) // DAY <= (experience.lasts[-1] - start) // DAY:
                return experience.with_same_date(wall, 0 if broken else int((at - experience.last_at).total_seconds()))
            known_until = max(experience.lasts[-1] // DAY - 1, wall // DAY - REMEMBERED_DAYS)
            if not broken:
                slot = self._next_date(experience)
                error, predicted_gap = int((at - slot.at).total_seconds()), slot.gap
                if len(experience.lasts) == 1 and error > DAY / 2:
                    error = 0  # "A day later" was a guess at the gap, and the source was not late.
        holidays = holidays_among(range(known_until + 1, wall // DAY + 2), self._is_holiday)
        return experience.with_new_date(wall, error, predicted_gap, holidays)

    def _forecast(self, experience: Experience) -> Forecast:
        """A replay asks about each experience twice, and a preview five times."""
        latest = self._latest
        if latest is None or latest[0] is not experience:
            latest = self._latest = experience, Forecast(experience, self._is_holiday)
        return latest[1]

    def _pending(self, experience: Experience) -> _Slot:
        wall = wall_time(_last_at(experience), self._zone)
        forecast = self._forecast(experience)
        today = forecast.history.date_of(wall)
        if today <= forecast.history.dates[-1] and (forecast.more_to_come(wall) or self._was_straggler(experience)):
            today = int(forecast.history.dates[-1])
            return _Slot(moment_of(forecast.expected_on(today), self._zone), today, gap=0)
        return self._next_date(experience)

    def _was_straggler(self, experience: Experience) -> bool:
        """Whether the last delivery was that of an earlier day's run, so that today's run is still to come."""
        forecast, by_dag = self._forecast(experience), experience.dag.next_delivery()
        wall = wall_time(_last_at(experience), self._zone)
        if by_dag is None or experience.dag.period < DAY - HOUR or not forecast.slot_is_ahead(wall):
            return False
        return forecast.history.date_of(wall_time(by_dag, self._zone)) == forecast.history.date_of(wall)

    def _next_date(self, experience: Experience) -> _Slot:
        last_at = _last_at(experience)
        forecast = self._forecast(experience)
        wall = wall_time(last_at, self._zone)
        today = max(forecast.history.date_of(wall), int(forecast.history.dates[-1]))
        if today == forecast.history.dates[-1]:
            day = forecast.date_after_delivery(today)
        elif forecast.slot_is_ahead(wall):
            # A delivery that taught nothing is not the coming slot's either, however close to it.
            day, today = today, forecast.slot_before(today)
        else:
            day = forecast.slot_after(today)
        at = moment_of(forecast.expected_on(day), self._zone)
        if len(experience.lasts) == 1:
            at = at.replace(microsecond=last_at.microsecond)
        by_dag = experience.dag.next_delivery()
        if by_dag and by_dag > at and len(experience.lasts) < _SHORT_HISTORY:
            gap = forecast.history.date_of(wall_time(by_dag, self._zone)) - today
            return _Slot(by_dag, today, max(gap, 1), from_dag=True)
        return _Slot(at, today, day - today)

    def _due(self, experience: Experience, slot: _Slot) -> Due:
        forecast = self._forecast(experience)
        if len(experience.lasts) == 1 and not slot.from_dag:
            margin = HOUR
        else:
            margin = forecast.margin(slot.after, slot.gap, self._sensitivity, self._memory)
        return Due(slot.at, timedelta(seconds=margin), self._explain(experience, slot))

    def _explain(self, experience: Experience, slot: _Slot) -> str:
        dates = len(experience.lasts)
        clock = f"{slot.at.astimezone(self._zone):%H:%M} {self._zone.key}"
        deliveries = "1 delivery" if dates == 1 else f"{dates} deliveries"
        if slot.from_dag:
            return f"with the DAG's next scheduled run, around {clock}, as there is little history ({deliveries})"
        pattern = self._forecast(experience).pattern.describe()
        if delivers_several_a_date(experience):
            return f"{pattern}, the last of several around {clock}, from {dates} days of deliveries"
        return f"{pattern} around {clock}, from {deliveries}"


def _last_at(experience: Experience) -> datetime:
    if experience.last_at is None:
        raise ValueError("Nothing can be expected of a source before its first delivery")
    return experience.last_at
