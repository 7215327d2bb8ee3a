"""The values that rules are made of, and errors that lead to the key at fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from airflow_timeliness.common.durations import Span
from airflow_timeliness.common.text import did_you_mean, quoted
from airflow_timeliness.common.times import zone_name
from airflow_timeliness.delay.check import Check
from airflow_timeliness.delay.clock import Clock
from airflow_timeliness.delay.formats.readers import TimeFormat, parse_format
from airflow_timeliness.delay.micros import MICROSECOND, parse_interval
from airflow_timeliness.delay.spec.thresholds import Threshold
from airflow_timeliness.delay.window import WrittenWindow, parse_window
from airflow_timeliness.rules.active_time import Hours, read_hours
from airflow_timeliness.rules.days_off import DaysOff, days_off
from airflow_timeliness.sql.errors import CheckError

QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_LIST_ITEM = re.compile(rf"(?:{QUOTED}|\[[^\[\]]*\]|\([^()]*\)|[^,])+")


def _listed(value: object) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def read_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise CheckError(f"{quoted(value)} is not text")
    return "" if value is None else str(value).strip()


def _title(value: object) -> str:
    """A name goes into logs and pages, as one line."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", read_text(value)).split())


def read_names(value: object) -> tuple[str, ...]:
    """Names from a list, or from text with commas between them."""
    listed = _LIST_ITEM.findall(value) if isinstance(value, str) else _listed(value)
    return tuple(name for name in map(read_text, listed) if name)


def loose_key(key: object) -> str:
    return re.sub(r"[-_\s]", "", str(key).lower())


Text = Annotated[str, PlainValidator(read_text)]
Title = Annotated[str, PlainValidator(_title)]
Names = Annotated[tuple[str, ...], PlainValidator(read_names)]
Interval = Annotated[Span, PlainValidator(parse_interval)]
Format = Annotated[TimeFormat, PlainValidator(parse_format)]
Conditions = Annotated[tuple[Threshold, ...], PlainValidator(lambda v: tuple(map(Threshold.parse, _listed(v))))]
Items = Annotated[list[Any], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: object) -> dict[str, Any]:
        """Take ``max_interval`` for ``maxInterval``, and refuse a key that means nothing here."""
        keys = {loose_key(field.alias): str(field.alias) for field in cls.model_fields.values()}
        if not isinstance(given, Mapping):
            required = [str(field.alias) for field in cls.model_fields.values() if field.is_required()]
            raise CheckError(
                f"expected keys such as {', '.join((required or [*keys.values()])[:2])}, not {quoted(given)}"
            )
        matched: dict[str, Any] = {}
        for written, value in given.items():
            if not (key := keys.get(loose_key(written))):
                hint = did_you_mean(str(written)[:60], keys.values()) or f" Use one of: {', '.join(keys.values())}."
                raise CheckError(f"unknown key {quoted(written)}.{hint}")
            if key in matched:
                raise CheckError(f"the key {key!r} appears twice")
            matched[key] = value
        return matched


def _optional(read: Callable[[object], object]) -> PlainValidator:
    return PlainValidator(lambda value: None if value is None or value == [] else read(value))


class Scope(Section):
    """Which time a check looks at, and how it is measured. None is what was not given."""

    window: Annotated[WrittenWindow | None, PlainValidator(parse_window)] = None
    min_rows: int | None = Field(None, ge=0)
    during: Annotated[Hours | None, _optional(read_hours)] = None
    holidays: Annotated[DaysOff | None, _optional(days_off)] = None
    timezone: Annotated[str | None, _optional(zone_name)] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name in Scope.model_fields if (value := getattr(self, name)) is not None}


def scoped_check(name: str, table: str, time_field: str, interval: Span, scope: Mapping[str, Any]) -> Check:
    """A check with what both ways of writing one have in common."""
    hours, zone = scope.get("during"), scope.get("timezone")
    if interval.days and hours and not hours.is_whole_days:
        raise CheckError(
            "with hours in during, a day could be 24 of them or one day's worth; give the interval in hours"
        )
    clock = Clock(zone, hours, scope.get("holidays", DaysOff()), counts_days=interval.days > 0)
    return Check(
        name=name or f"Gaps over {clock.describe(interval.exact // MICROSECOND)} in {time_field}",
        table=table,
        time_field=time_field,
        max_interval=interval.exact,
        window=scope.get("window"),
        min_rows=scope.get("min_rows", 0),
        clock=clock,
    )


_Model = TypeVar("_Model", bound=BaseModel)


def validated(model: type[_Model], given: object, where: str = "") -> _Model:
    try:
        return model.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
        problem = "is missing" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
        raise CheckError(": ".join(filter(None, [where, ".".join(map(str, error["loc"])), problem]))) from None
