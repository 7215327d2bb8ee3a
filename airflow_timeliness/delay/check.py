"""One rule on one table, and its result."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from airflow_timeliness.delay.formats.readers import ISO, TimeFormat
from airflow_timeliness.delay.interval import MICROS_PER_SECOND, MICROSECOND, describe_interval
from airflow_timeliness.delay.spec.thresholds import Thresholds, Verdict
from airflow_timeliness.sql.errors import CheckError

LARGEST_GAPS = 10
_LONGEST_VALUE = 200

Plain = str | int | float | bool | None


@dataclass(frozen=True)
class Check:
    name: str
    table: str
    time_field: str
    max_interval: timedelta
    order_by: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    time_format: TimeFormat = ISO
    filters: tuple[str, ...] = ()
    thresholds: Thresholds = field(default_factory=Thresholds)
    conn_id: str | None = None
    """The connection that a Spec names."""

    @property
    def max_micros(self) -> int:
        return self.max_interval // MICROSECOND

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "table": self.table,
            "time_field": self.time_field,
            "max_interval": describe_interval(self.max_interval),
        }


@dataclass(frozen=True)
class Totals:
    count: int
    rows: int
    """Every row that passed the filters, with a time or without."""
    null_times: int


@dataclass(frozen=True)
class Gap:
    order: dict[str, Plain]
    """The order columns of the row after the gap."""
    partition: dict[str, Plain]
    previous_time: str
    time: str
    micros: int

    @property
    def length(self) -> str:
        return describe_interval(self.micros * MICROSECOND)

    def as_json(self) -> dict[str, Any]:
        order = list(self.order.values())
        return {
            "order_value": order[0] if len(order) == 1 else order,
            "partition": self.partition,
            "previous_time": self.previous_time,
            "time": self.time,
            "seconds": self.micros / MICROS_PER_SECOND,
            "length": self.length,
        }


@dataclass(frozen=True)
class Result:
    check: Check
    totals: Totals
    status: Verdict
    reason: str
    largest_gaps: list[Gap]
    method: str
    """Where the count was made, in words."""
    sql: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            **self.check.as_json(),
            "status": self.status,
            "count": self.totals.count,
            "rows": self.totals.rows,
            "null_times": self.totals.null_times,
            "largest_gaps": [gap.as_json() for gap in self.largest_gaps],
            "error": None,
        }


def unfinished(check: Check, error: Exception) -> dict[str, Any]:
    """What stands in for the result of a check that could not be counted."""
    unknown = dict.fromkeys(["count", "rows", "null_times"])
    # A driver's message may hold a host or a query, which the log masks and a result would not.
    cause = str(error) if isinstance(error, CheckError) else f"{type(error).__name__}; see the task's log"
    return {**check.as_json(), "status": "fail", **unknown, "largest_gaps": [], "error": cause}


def plain(value: object) -> Plain:
    """A database value as JSON can hold it, written alike for every driver."""
    if value is None or isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
        return value
    # A task's messages to its supervisor hold no whole number of more than 64 bits.
    if isinstance(value, int | Decimal) and math.isfinite(value) and value == int(value) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, datetime):
        return (value if value.utcoffset() is None else value.astimezone(UTC)).isoformat(" ")
    if isinstance(value, date):
        return value.isoformat()
    text = value.hex() if isinstance(value, bytes | bytearray | memoryview) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
