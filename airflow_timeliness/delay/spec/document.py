"""The YAML rules, in the shape of DataWorks' data quality Spec."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from airflow_timeliness.common import safe_yaml
from airflow_timeliness.common.text import quoted
from airflow_timeliness.delay.check import Check
from airflow_timeliness.delay.formats.readers import ISO
from airflow_timeliness.delay.spec.sections import (
    QUOTED,
    Conditions,
    Format,
    Interval,
    Items,
    Names,
    Scope,
    Section,
    Text,
    Title,
    loose_key,
    read_names,
    read_text,
    scoped_check,
    validated,
)
from airflow_timeliness.delay.spec.thresholds import Thresholds
from airflow_timeliness.sql.errors import CheckError

MAX_CHARS = 250_000
MAX_CHECKS = 1000
TEMPLATE_ID = "SYSTEM:field:delay_count:fixed"

_CALL = re.compile(rf"""(\w+)\s*(?:\(((?:{QUOTED}|\([^()]*\)|[^()"'`])*)\))?(.*)""", re.DOTALL)


class _Delay(Scope):
    max_interval: Interval
    field_format: Format = ISO


class _Columns(Section):
    order_by: Names = ()
    partition_by: Names = ()
    fields: Names = ()


class _Assertion(_Columns):
    condition: Conditions = ()


def _parse_assertion(value: object) -> _Assertion:
    call = _CALL.fullmatch(read_text(value))
    if call and call[1].lower() != "delay_count":
        raise CheckError(f"the metric {quoted(call[1])} is not supported, only delay_count")
    if not call or not call[2]:
        raise CheckError(f"{quoted(value)} is not like 'delay_count(event_time, order_by=event_id)'")
    arguments: dict[str, list[str]] = {"fields": []}
    key = "fields"
    for argument in read_names(call[2]):
        if keyword := re.fullmatch(r"(\w+)\s*=\s*(.+)", argument, re.DOTALL):
            key, argument = keyword.groups()
            if loose_key(key) not in ("orderby", "partitionby"):
                raise CheckError(f"unknown argument {quoted(key)}. Use order_by or partition_by.")
            if key in arguments:
                raise CheckError(f"the argument {key!r} appears twice")
        arguments.setdefault(key, []).extend(read_names(argument[1:-1]) if argument[0] in "[(" else [argument])
    return validated(_Assertion, {**arguments, "condition": call[3].strip() or None})


def _check_template(value: object) -> None:
    if read_text(value).lower() != TEMPLATE_ID.lower():
        raise CheckError(f"the template {quoted(value)} is not supported, only {TEMPLATE_ID}")


class _Rule(Scope):
    template_id: Text = ""
    assertion: Annotated[_Assertion | None, PlainValidator(_parse_assertion)] = None
    name: Title = ""
    fields: Names = ()
    template_parameters: _Columns = _Columns.model_construct()
    partition_by: Names = ()
    filter: Text = ""
    delay: _Delay
    passes: Conditions = Field((), alias="pass")
    warn: Conditions = ()
    fail: Conditions = ()
    description: Any = None
    severity: Any = None
    identity: Any = None
    compute_resource: Any = None
    collect_failed_rows: Any = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_metric_first(cls, given: object) -> object:
        """Another metric has other keys, and calling one of those unknown would miss the point."""
        forms = {loose_key(key): value for key, value in given.items()} if isinstance(given, Mapping) else {}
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
        if twice := self.given().keys() & self.delay.given().keys():
            raise CheckError(f"{to_camel(min(twice))} is given twice")
        if len(self.time_fields) != 1:
            key = "assertion" if self.assertion else "fields"
            raise CheckError(f"{key}: needs exactly one time column, not {len(self.time_fields)}")
        self.unfiltered("", {})  # The interval has to suit the hours.
        return self

    @property
    def columns(self) -> _Columns:
        return self.assertion or self.template_parameters

    @property
    def time_fields(self) -> tuple[str, ...]:
        return self.fields + self.columns.fields

    def unfiltered(self, table: str, defaults: Mapping[str, Any]) -> Check:
        scope = {**defaults, **self.given(), **self.delay.given()}
        return scoped_check(self.name, table, self.time_fields[0], self.delay.max_interval, scope)

    def on(self, dataset: _Dataset, table: str, defaults: Mapping[str, Any]) -> Check:
        return replace(
            self.unfiltered(table, defaults),
            order_by=self.columns.order_by,
            partition_by=self.partition_by or self.columns.partition_by,
            time_format=self.delay.field_format,
            filters=tuple(filter(None, [dataset.filter, self.filter])),
            thresholds=Thresholds(
                self.passes + (self.assertion.condition if self.assertion else ()), self.warn, self.fail
            ),
            conn_id=dataset.data_source.name or None,
        )


class _DataSource(Section):
    name: Text = ""
    env_type: Any = None


class _Dataset(Section):
    type: Text = "Table"
    tables: Names
    filter: Text = ""
    data_source: _DataSource = _DataSource.model_construct()

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if self.type.lower() != "table":
            raise CheckError(f"type: {quoted(self.type)} is not supported, only Table")
        if not self.tables:
            raise CheckError("tables: is empty")
        return self


class _Document(Section):
    rules: Items
    datasets: Items = Field([])
    compute_resource: Any = None


def _rule_label(number: int, rule: object) -> str:
    name = next((rule[key] for key in rule if loose_key(key) == "name"), None) if isinstance(rule, Mapping) else None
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
        document = validated(_Document, given if isinstance(given, Mapping) else {"rules": given})
        if not document.rules:
            raise CheckError("rules: there are none, so nothing would be checked")
        self._datasets = [validated(_Dataset, d, f"dataset {n}") for n, d in enumerate(document.datasets, 1)]
        self._tables = [(dataset, table) for dataset in self._datasets for table in dataset.tables]
        if (checks := len(document.rules) * max(len(self._tables), 1)) > MAX_CHECKS:
            raise CheckError(f"rules: {checks:,} checks are too many for one task; the limit is {MAX_CHECKS:,}")
        self._rules = [validated(_Rule, rule, _rule_label(n, rule)) for n, rule in enumerate(document.rules, 1)]

    @property
    def rule_names(self) -> list[str]:
        return [rule.unfiltered("", {}).name for rule in self._rules]

    @property
    def filters(self) -> dict[str, str]:
        """Each filter, by the words that lead a reader to it."""
        return {f"dataset {n}": dataset.filter for n, dataset in enumerate(self._datasets, 1)} | {
            _rule_label(n, {"name": rule.name}): rule.filter for n, rule in enumerate(self._rules, 1)
        }

    def checks(self, table: str | None = None, defaults: Scope | None = None) -> list[Check]:
        """Every rule on every table. ``table`` is for a Spec that has no ``datasets``."""
        tables = self._tables
        if not tables:
            if not table:
                raise CheckError("the rules have no datasets, so the operator needs a table")
            tables = [(_Dataset.model_construct(tables=(table,)), table)]
        elif table and {name for _, name in tables} != {table}:
            raise CheckError(f"the operator's table is {table!r}, but the datasets name others; keep one of the two")
        scope = defaults.given() if defaults else {}
        checks = [rule.on(dataset, name, scope) for dataset, name in tables for rule in self._rules]
        return _named_apart([replace(c, name=f"{c.name} ({c.table})") for c in checks] if len(tables) > 1 else checks)


def _named_apart(checks: list[Check]) -> list[Check]:
    """A source follows each check by its name, so a second "Steady" becomes "Steady (2)"."""
    named: dict[str, Check] = {}
    for check in checks:
        names = chain([check.name], (f"{check.name} ({number})" for number in count(2)))
        name = next(name for name in names if name not in named)
        named[name] = replace(check, name=name)
    return list(named.values())
