"""The rule of a source: one model per mode, which knows its keys and its words."""

from __future__ import annotations

import datetime as dt
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

import pendulum
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from airflow_timeliness.common.durations import Span, read_duration, span
from airflow_timeliness.common.text import counted, items, keyword, listed, one_of, ordinal
from airflow_timeliness.common.times import WEEKDAYS, clock_text, time_of_day, weekdays, zone_name
from airflow_timeliness.rules import calendars
from airflow_timeliness.rules.calendars import Calendar
from airflow_timeliness.rules.days_off import DaysOff, days_off
from airflow_timeliness.rules.stored import Restore
from airflow_timeliness.rules.targets import Target, target_of
from airflow_timeliness.rules.values import days_of_month, earliest

DEFAULT_CHANNEL = "default"
SENSITIVITIES = ("very_low", "low", "moderate", "high", "very_high")
MEMORIES = ("short", "moderate", "long")
RUN_TYPES = ("backfill", "manual", "scheduled", "asset_triggered", "asset_materialization", "operator_triggered")


def _one_line(value: object) -> object:
    return " ".join(value.split()) if isinstance(value, str) else value


def _choice(choices: tuple[str, ...]) -> BeforeValidator:
    return BeforeValidator(partial(one_of, choices=choices))


def _earliest_text(value: dt.time | Span) -> str:
    return clock_text(value) if isinstance(value, dt.time) else f"{value} before"


def _stored_earliest(text: str) -> dt.time | Span:
    return read_duration(text.removesuffix(" before")) if text.endswith(" before") else dt.time.fromisoformat(text)


_NO_NUL = r"^[^\x00]*$"
_LIST = BeforeValidator(items)
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=_NO_NUL), BeforeValidator(_one_line)]
AirflowId = Annotated[str, Field(max_length=250, pattern=_NO_NUL), BeforeValidator(_one_line)]
TimeOfDay = Annotated[dt.time, PlainValidator(time_of_day), PlainSerializer(clock_text), Restore(dt.time.fromisoformat)]
Length = Annotated[Span, PlainValidator(span), PlainSerializer(str), Restore(read_duration)]
Holidays = Annotated[DaysOff, PlainValidator(days_off), PlainSerializer(DaysOff.as_list), Restore(DaysOff.from_list)]
Earliest = Annotated[
    dt.time | Span, PlainValidator(earliest), PlainSerializer(_earliest_text), Restore(_stored_earliest)
]
Weekdays = Annotated[
    tuple[int, ...],
    PlainValidator(weekdays),
    PlainSerializer(lambda days: [WEEKDAYS[day][:3].lower() for day in days]),
    Restore(weekdays),
]
Days = tuple[int | Literal["last"], ...]


class Escalation(BaseModel):
    """Who else is told when an outage has lasted so long, unless someone has acknowledged it."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    after: Length
    notify: Annotated[tuple[Label, ...], Field(min_length=1, max_length=20), _LIST]

    @model_validator(mode="before")
    @classmethod
    def _has_both_keys(cls, value: object) -> object:
        if isinstance(value, Mapping) and sorted(map(keyword, value)) == ["after", "notify"]:
            keys = {keyword(key): given for key, given in value.items()}
            if keys["after"] and keys["notify"]:
                return keys
        raise ValueError("Say how long after the deadline and whom to tell: {after: 12 hours, notify: [pager]}.")


class Rule(BaseModel):
    """The keys that every mode has."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    mode: str
    timezone: Annotated[str, BeforeValidator(zone_name)] = "UTC"
    enabled: bool = True
    ignore_runs: Annotated[tuple[Annotated[str, _choice(RUN_TYPES)], ...], _LIST] = ()
    notify: Annotated[tuple[Label, ...], Field(max_length=20), _LIST] = (DEFAULT_CHANNEL,)
    remind_every: Length | None = None
    escalate: Escalation | None = None
    owner: Label | None = None
    tags: Annotated[tuple[Label, ...], Field(max_length=50), _LIST] = ()
    description: Annotated[str, Field(max_length=2000, pattern=_NO_NUL)] | None = None
    asset: Annotated[str, Field(max_length=1500, pattern=_NO_NUL), BeforeValidator(_one_line)] | None = None
    dag: AirflowId | None = None
    task: AirflowId | None = None

    @field_validator("dag")
    @classmethod
    def _follows_one_thing(cls, dag: str | None, info: ValidationInfo) -> str | None:
        if dag and info.data.get("asset"):
            raise ValueError("A rule follows an asset or a DAG. Keep one of them.")
        return dag

    @field_validator("task")
    @classmethod
    def _has_its_dag(cls, task: str | None, info: ValidationInfo) -> str | None:
        if task and "dag" in info.data and not info.data["dag"]:
            raise ValueError("Name its DAG too, such as {dag: load, task: copy}.")
        return task

    @abstractmethod
    def in_words(self) -> str:
        """Such as "Mondays and Thursdays by 22:00 America/New_York"."""

    @property
    def zone(self) -> pendulum.Timezone:
        return pendulum.Timezone(self.timezone)

    @property
    def target(self) -> Target | None:
        return target_of(self.asset, self.dag, self.task)

    def as_mapping(self) -> dict[str, Any]:
        """The rule in its standard spelling, without the keys that have their default."""
        return {"mode": self.mode} | self.model_dump(mode="json", exclude_defaults=True)

    def schedule_keys(self) -> dict[str, Any]:
        """The keys that bear on deadlines, as opposed to who is told and how."""
        return self.model_dump(
            exclude={"notify", "remind_every", "escalate", "owner", "tags", "description", "asset", "dag", "task"}
        )


class _RuleWithHolidays(Rule):
    holidays: Holidays = DaysOff()

    def _holiday_words(self) -> str:
        names = [f"{name} holidays" for name in self.holidays.calendars]
        names += [counted(len(self.holidays.dates), "listed date")] if self.holidays.dates else []
        return f", except on {listed(names)}" if names else ""


class CalendarRule(_RuleWithHolidays):
    earliest: Earliest | None = None

    @abstractmethod
    def calendar(self) -> Calendar: ...

    @abstractmethod
    def _when(self) -> str: ...

    def in_words(self) -> str:
        return f"{self._when()} {self.timezone}{self._holiday_words()}"


class _OneTimeOfDay(CalendarRule):
    time: TimeOfDay

    @abstractmethod
    def _falls_on(self, day: dt.date) -> bool: ...

    @abstractmethod
    def _days_in_words(self) -> str: ...

    def calendar(self) -> Calendar:
        return Calendar(self._falls_on, (self.time,), self.zone, self.holidays)

    def _when(self) -> str:
        return f"{self._days_in_words()} by {clock_text(self.time)}"


class Daily(_OneTimeOfDay):
    mode: Literal["daily"] = "daily"

    def _falls_on(self, day: dt.date) -> bool:
        return True

    def _days_in_words(self) -> str:
        return "Every day"


class Weekly(_OneTimeOfDay):
    mode: Literal["weekly"] = "weekly"
    weekdays: Weekdays

    def _falls_on(self, day: dt.date) -> bool:
        return day.weekday() in self.weekdays

    def _days_in_words(self) -> str:
        return "Weekdays" if self.weekdays == (0, 1, 2, 3, 4) else listed(f"{WEEKDAYS[d]}s" for d in self.weekdays)


class Monthly(_OneTimeOfDay):
    mode: Literal["monthly"] = "monthly"
    days: Annotated[Days, BeforeValidator(partial(days_of_month, highest=31))] = ()
    business_days: Annotated[Days, BeforeValidator(partial(days_of_month, highest=23))] = ()

    @model_validator(mode="after")
    def _has_one_kind_of_day(self) -> Self:
        if bool(self.days) == bool(self.business_days):
            raise ValueError("Give either days, such as [1, 15, last], or business_days, such as [3].")
        return self

    def _falls_on(self, day: dt.date) -> bool:
        if self.days:
            return calendars.is_day_of_month(day, self.days)
        return calendars.is_business_day_of_month(day, self.business_days, self.holidays)

    def _days_in_words(self) -> str:
        days = listed(day if isinstance(day, str) else ordinal(day) for day in self.days or self.business_days)
        return f"The {days} {'day' if self.days else 'business day'} of the month"


class Cron(CalendarRule):
    mode: Literal["cron"] = "cron"
    cron: Annotated[str, Field(max_length=500), BeforeValidator(calendars.cron_line)]

    def calendar(self) -> Calendar:
        return calendars.cron_calendar(self.cron, self.zone, self.holidays)

    def _when(self) -> str:
        words = calendars.parsed_cron(self.cron).explain()
        return (f"By {words.removeprefix('At ')}" if words.startswith("At ") else words) + ","


class TimeBetween(Rule):
    mode: Literal["time_between"] = "time_between"
    interval: Length

    def in_words(self) -> str:
        return f"At most {self.interval} between deliveries"


class Learned(_RuleWithHolidays):
    mode: Literal["learned"] = "learned"
    sensitivity: Annotated[str, _choice(SENSITIVITIES)] = "moderate"
    memory: Annotated[str, _choice(MEMORIES)] = "moderate"

    def in_words(self) -> str:
        sensitivity = "" if self.sensitivity == "moderate" else f", {self.sensitivity.replace('_', ' ')} sensitivity"
        return f"Learned from its history{sensitivity}{self._holiday_words()}"


MODES: dict[str, type[Rule]] = {
    "daily": Daily,
    "weekly": Weekly,
    "monthly": Monthly,
    "cron": Cron,
    "time_between": TimeBetween,
    "learned": Learned,
}
