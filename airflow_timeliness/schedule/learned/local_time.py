"""A source's clock and holidays: between moments and the plain numbers of ``units``."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from airflow_timeliness.rules.days_off import DaysOff
from airflow_timeliness.schedule.learned.units import DAY_SECONDS, MINUTE_SECONDS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_LONGEST_ELAPSED = 90 * MINUTE_SECONDS
"""When daylight saving begins or ends, an hourly source goes on hourly, and a slower one keeps to its times of day."""


@dataclass(frozen=True)
class LocalTime:
    zone: ZoneInfo
    days_off: DaysOff

    def wall(self, moment: datetime) -> int:
        return (moment.astimezone(self.zone).replace(tzinfo=UTC) - _EPOCH) // _SECOND

    def moment(self, wall: int) -> datetime:
        """A time that daylight saving skips moves forward, and one that occurs twice means the later."""
        reading = _EPOCH + timedelta(seconds=wall)
        return max(reading.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1))

    def gap(self, start: datetime, end: datetime) -> int:
        """In seconds, and at least one."""
        elapsed = (end - start) // _SECOND
        return max(1, elapsed if elapsed <= _LONGEST_ELAPSED else self.wall(end) - self.wall(start))

    def after(self, start: datetime, gap: int) -> datetime:
        if gap <= _LONGEST_ELAPSED:
            return start.astimezone(UTC).replace(microsecond=0) + gap * _SECOND
        return self.moment(self.wall(start) + gap)

    def holidays_among(self, days: Iterable[int]) -> tuple[int, ...]:
        if self.days_off.is_empty:
            return ()
        return tuple(day for day in days if self.days_off.is_holiday(calendar_date(day)))

    def is_on_holiday(self, moment: datetime) -> bool:
        return self.days_off.is_holiday(moment.astimezone(self.zone).date())

    def end_of_holidays(self, moment: datetime) -> datetime:
        """The last second of the run of holidays that the moment lies in."""
        day = self.wall(moment) // DAY_SECONDS + 1
        while self.holidays_among([day]):
            day += 1
        return self.moment(day * DAY_SECONDS) - _SECOND


def calendar_date(day: int) -> date:
    return date.fromordinal(_EPOCH.toordinal() + day)
