"""Checks from the arguments of an operator."""

from __future__ import annotations

from dataclasses import replace

from pydantic import ConfigDict, Field

from airflow_timeliness.delay.check import Check
from airflow_timeliness.delay.spec.sections import (
    Format,
    Interval,
    Names,
    Scope,
    Text,
    Title,
    scoped_check,
    validated,
)
from airflow_timeliness.delay.spec.thresholds import Threshold, Thresholds
from airflow_timeliness.sql.errors import CheckError


class _ScopeKeywords(Scope):
    model_config = ConfigDict(alias_generator=lambda name: name)


class _Keywords(_ScopeKeywords):
    name: Title
    table: Text
    time_field: Text
    max_interval: Interval
    order_by: Names
    partition_by: Names
    field_format: Format
    filter: Text
    max_count: int = Field(ge=0)


def scope_from_keywords(operator: object) -> Scope:
    return validated(_ScopeKeywords, {name: getattr(operator, name) for name in Scope.model_fields})


def check_from_keywords(operator: object) -> Check:
    """The check that a ``DelayCountOperator``'s arguments describe."""
    keywords = validated(_Keywords, {name: getattr(operator, name) for name in _Keywords.model_fields})
    for required in ("table", "time_field"):
        if not getattr(keywords, required):
            raise CheckError(f"{required}: is empty")
    return replace(
        scoped_check(keywords.name, keywords.table, keywords.time_field, keywords.max_interval, keywords.given()),
        order_by=keywords.order_by,
        partition_by=keywords.partition_by,
        time_format=keywords.field_format,
        filters=(keywords.filter,) if keywords.filter else (),
        thresholds=Thresholds((Threshold.parse(f"when {'<=' if keywords.max_count else '='} {keywords.max_count}"),)),
    )
