"""The YAML rules, in the shape of DataWorks' data quality Spec."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from airflow_timeliness.common import safe_yaml
from airflow_timeliness.common.text import did_you_mean, quoted
from airflow_timeliness.delay.check import Check
from airflow_timeliness.delay.formats.readers import ISO, TimeFormat, parse_format
from airflow_timeliness.delay.interval import describe_interval, parse_interval
from airflow_timeliness.delay.spec.thresholds import Threshold, Thresholds
from airflow_timeliness.sql.errors import CheckError

MAX_CHARS = 250_000
MAX_CHECKS = 1000
TEMPLATE_ID = "SYSTEM:field:delay_count:fixed"

_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_CALL = re.compile(rf"""(\w+)\s*(?:\(((?:{_QUOTED}|\([^()]*\)|[^()"'`])*)\))?(.*)""", re.DOTALL)
_LIST_ITEM = re.compile(rf"(?:{_QUOTED}|\[[^\[\]]*\]|\([^()]*\)|[^,])+")


def _listed(value: object) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise CheckError(f"{quoted(value)} is not text")
    return "" if value is None else str(value).strip()


def _title(value: object) -> str:
    """A name goes into logs and pages, as one line."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", _text(value)).split())


def _names(value: object) -> tuple[str, ...]:
    """Names from a list, or from text with commas between them."""
    listed = _LIST_ITEM.findall(value) if isinstance(value, str) else _listed(value)
    return tuple(name for name in map(_text, listed) if name)


def _loose(key: object) -> str:
    return re.sub(r"[-_\s]", "", str(key).lower())


_Text = Annotated[str, PlainValidator(_text)]
_Title = Annotated[str, PlainValidator(_title)]
_Names = Annotated[tuple[str, ...], PlainValidator(_names)]
_Interval = Annotated[timedelta, PlainValidator(parse_interval)]
_Format = Annotated[TimeFormat, PlainValidator(parse_format)]
_Conditions = Annotated[tuple[Threshold, ...], PlainValidator(lambda v: tuple(map(Threshold.parse, _listed(v))))]
_List = Annotated[list[Any], BeforeValidator(_listed)]


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: object) -> dict[str, Any]:
        """Take ``max_interval`` for ``maxInterval``, and refuse a key that means nothing here."""
        keys = {_loose(field.alias): str(field.alias) for field in cls.model_fields.values()}
        if not isinstance(given, Mapping):
            raise CheckError(f"expected keys such as {', '.join(list(keys.values())[:2])}, not {quoted(given)}")
        matched: dict[str, Any] = {}
        for written, value in given.items():
            if not (key := keys.get(_loose(written))):
                hint = did_you_mean(str(written)[:60], keys.values()) or f" Use one of: {', '.join(keys.values())}."
                raise CheckError(f"unknown key {quoted(written)}.{hint}")
            if key in matched:
                raise CheckError(f"the key {key!r} appears twice")
            matched[key] = value
        return matched


class _Delay(_Section):
    max_interval: _Interval
    field_format: _Format = ISO


class _Columns(_Section):
    order_by: _Names = ()
    partition_by: _Names = ()
    fields: _Names = ()


class _Assertion(_Columns):
    condition: _Conditions = ()


def _parse_assertion(value: object) -> _Assertion:
    call = _CALL.fullmatch(_text(value))
    if call and call[1].lower() != "delay_count":
        raise CheckError(f"the metric {quoted(call[1])} is not supported, only delay_count")
    if not call or not call[2]:
        raise CheckError(f"{quoted(value)} is not like 'delay_count(event_time, order_by=event_id)'")
    arguments: dict[str, list[str]] = {"fields": []}
    key = "fields"
    for argument in _names(call[2]):
        if keyword := re.fullmatch(r"(\w+)\s*=\s*(.+)", argument, re.DOTALL):
            key, argument = keyword.groups()
            if _loose(key) not in ("orderby", "partitionby"):
                raise CheckError(f"unknown argument {quoted(key)}. Use order_by or partition_by.")
            if key in arguments:
                raise CheckError(f"the argument {key!r} appears twice")
        arguments.setdefault(key, []).extend(_names(argument[1:-1]) if argument[0] in "[(" else [argument])
    return _validated(_Assertion, {**arguments, "condition": call[3].strip() or None})


def _check_template(value: object) -> None:
    if _text(value).lower() != TEMPLATE_ID.lower():
        raise CheckError(f"the template {quoted(value)} is not supported, only {TEMPLATE_ID}")


class _Rule(_Section):
    template_id: _Text = ""
    assertion: Annotated[_Assertion | None, PlainValidator(_parse_assertion)] = None
    name: _Title = ""
    fields: _Names = ()
    template_parameters: _Columns = _Columns.model_construct()
    partition_by: _Names = ()
    filter: _Text = ""
    delay: _Delay
    passes: _Conditions = Field((), alias="pass")
    warn: _Conditions = ()
    fail: _Conditions = ()
    description: Any = None
    severity: Any = None
    identity: Any = None
    compute_resource: Any = None
    collect_failed_rows: Any = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_metric_first(cls, given: object) -> object:
        """Another metric has other keys, and calling one of those unknown would miss the point."""
        forms = {_loose(key): value for key, value in given.items()} if isinstance(given, Mapping) else {}
        if "templateid" in forms and "assertion" in forms:
            raise CheckError("has both templateId and assertion; keep one of the two forms")
        for key, parse in {"templateId": _check_template, "assertion": _parse_assertion}.items():
            try:
                if key.lower() in forms:
                    parse(forms[key.lower()])
            except CheckError as error:
                raise CheckError(f"{key}: {error}") from None
        return given

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if not (self.assertion or self.template_id):
            raise CheckError(f"needs 'templateId: {TEMPLATE_ID}' or 'assertion: delay_count(...)'")
        if self.assertion and (mixed := self.model_fields_set & {"fields", "template_parameters"}):
            raise CheckError(f"{to_camel(min(mixed))} belongs to the templateId form, and this rule has an assertion")
        if self.assertion and self.assertion.condition and self.passes:
            raise CheckError("has a condition in both assertion and pass; keep one")
        if self.partition_by and self.columns.partition_by:
            raise CheckError("partitionBy is given twice")
        if len(self.time_fields) != 1:
            key = "assertion" if self.assertion else "fields"
            raise CheckError(f"{key}: needs exactly one time column, not {len(self.time_fields)}")
        return self

    @property
    def columns(self) -> _Columns:
        return self.assertion or self.template_parameters

    @property
    def time_fields(self) -> tuple[str, ...]:
        return self.fields + self.columns.fields

    @property
    def title(self) -> str:
        return self.name or _default_name(self.time_fields[0], self.delay.max_interval)

    def on(self, dataset: _Dataset, table: str, name: str) -> Check:
        return Check(
            name=name,
            table=table,
            time_field=self.time_fields[0],
            max_interval=self.delay.max_interval,
            order_by=self.columns.order_by,
            partition_by=self.partition_by or self.columns.partition_by,
            time_format=self.delay.field_format,
            filters=tuple(filter(None, [dataset.filter, self.filter])),
            thresholds=Thresholds(
                self.passes + (self.assertion.condition if self.assertion else ()), self.warn, self.fail
            ),
            conn_id=dataset.data_source.name or None,
        )


class _DataSource(_Section):
    name: _Text = ""
    env_type: Any = None


class _Dataset(_Section):
    type: _Text = "Table"
    tables: _Names
    filter: _Text = ""
    data_source: _DataSource = _DataSource.model_construct()

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if self.type.lower() != "table":
            raise CheckError(f"type: {quoted(self.type)} is not supported, only Table")
        if not self.tables:
            raise CheckError("tables: is empty")
        return self


class _Document(_Section):
    rules: _List
    datasets: _List = []
    compute_resource: Any = None


class _Keywords(_Section):
    model_config = ConfigDict(alias_generator=lambda name: name)

    name: _Title
    table: _Text
    time_field: _Text
    max_interval: _Interval
    order_by: _Names
    partition_by: _Names
    field_format: _Format
    filter: _Text
    max_count: int = Field(ge=0)


_Model = TypeVar("_Model", bound=BaseModel)


def _validated(model: type[_Model], given: object, where: str = "") -> _Model:
    try:
        return model.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
        problem = "is missing" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
        raise CheckError(": ".join(filter(None, [where, ".".join(map(str, error["loc"])), problem]))) from None


def _default_name(time_field: str, max_interval: timedelta) -> str:
    return f"Gaps over {describe_interval(max_interval)} in {time_field}"


def _rule_label(number: int, rule: object) -> str:
    name = next((rule[key] for key in rule if _loose(key) == "name"), None) if isinstance(rule, Mapping) else None
    return f"rule {number} ({quoted(name)})" if name else f"rule {number}"


def parse_text(text: str) -> Any:
    try:
        return safe_yaml.load(text, max_chars=MAX_CHARS)
    except ValueError as error:
        raise CheckError(str(error)) from None


class Spec:
    """A set of rules, checked whole."""

    def __init__(self, source: object) -> None:
        """Take YAML or JSON text, or what it holds: a mapping with ``rules``, or the list of rules alone."""
        given = parse_text(source) if isinstance(source, str) else source
        if isinstance(given, str):
            raise CheckError(f"{quoted(given)} is neither rules nor the name of a .yaml, .yml or .json file")
        document = _validated(_Document, given if isinstance(given, Mapping) else {"rules": given})
        if not document.rules:
            raise CheckError("rules: there are none, so nothing would be checked")
        self._datasets = [_validated(_Dataset, d, f"dataset {n}") for n, d in enumerate(document.datasets, 1)]
        self._tables = [(dataset, table) for dataset in self._datasets for table in dataset.tables]
        if (checks := len(document.rules) * max(len(self._tables), 1)) > MAX_CHECKS:
            raise CheckError(f"rules: {checks:,} checks are too many for one task; the limit is {MAX_CHECKS:,}")
        self._rules = [_validated(_Rule, rule, _rule_label(n, rule)) for n, rule in enumerate(document.rules, 1)]

    @property
    def rule_names(self) -> list[str]:
        return [rule.title for rule in self._rules]

    @property
    def filters(self) -> dict[str, str]:
        """Each filter, by the words that lead a reader to it."""
        return {f"dataset {n}": dataset.filter for n, dataset in enumerate(self._datasets, 1)} | {
            _rule_label(n, {"name": rule.name}): rule.filter for n, rule in enumerate(self._rules, 1)
        }

    def checks(self, table: str | None = None) -> list[Check]:
        """Every rule on every table. ``table`` is for a Spec that has no ``datasets``."""
        tables = self._tables
        if not tables:
            if not table:
                raise CheckError("the rules have no datasets, so the operator needs a table")
            tables = [(_Dataset.model_construct(tables=(table,)), table)]
        elif table and {name for _, name in tables} != {table}:
            raise CheckError(f"the operator's table is {table!r}, but the datasets name others; keep one of the two")
        return [
            rule.on(dataset, name, rule.title if len(tables) == 1 else f"{rule.title} ({name})")
            for dataset, name in tables
            for rule in self._rules
        ]


def check_from_keywords(operator: object) -> Check:
    """The check that a ``DelayCountOperator``'s arguments describe."""
    given = _validated(_Keywords, {name: getattr(operator, name) for name in _Keywords.model_fields})
    for required in ("table", "time_field"):
        if not getattr(given, required):
            raise CheckError(f"{required}: is empty")
    return Check(
        name=given.name or _default_name(given.time_field, given.max_interval),
        table=given.table,
        time_field=given.time_field,
        max_interval=given.max_interval,
        order_by=given.order_by,
        partition_by=given.partition_by,
        time_format=given.field_format,
        filters=(given.filter,) if given.filter else (),
        thresholds=Thresholds((Threshold.parse(f"when {'<=' if given.max_count else '='} {given.max_count}"),)),
    )
