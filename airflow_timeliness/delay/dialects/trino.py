"""Trino, and Athena, which runs its SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Kind, Reading, TextDialect
from airflow_timeliness.delay.micros import MICROS_PER_DAY, MICROS_PER_SECOND
from airflow_timeliness.sql.table import Column, Table


class Trino(TextDialect):
    name = "Trino"
    counts_nulls_cheaply = True
    kinds: ClassVar[Mapping[Any, Kind]] = {
        "timestamp with time zone": Kind.INSTANT,
        "timestamp": Kind.LOCAL,
        "date": Kind.DATE,
        **dict.fromkeys(["tinyint", "smallint", "integer", "bigint"], Kind.INTEGER),
        **dict.fromkeys(["real", "float", "double"], Kind.FLOAT),
        "decimal": Kind.DECIMAL,
    }

    def type_of(self, table: Table, column: Column) -> str:
        return re.sub(r"\(.*\)", "", table.type_code(column))

    def instant_literal(self, utc_text: str) -> str:
        return f"TIMESTAMP '{utc_text} UTC'"

    def micros(self, time: str, kind: Kind) -> str:
        if kind is Kind.DATE:
            return f"date_diff('day', DATE '1970-01-01', {time}) * {MICROS_PER_DAY}"
        # Not date_diff, which stops at milliseconds. The float is exact for whole seconds, and for all until 2106.
        instant = time if kind is Kind.INSTANT else f"with_timezone({time}, 'UTC')"
        return self.integer(f"ROUND(to_unixtime({instant}) * 1000000)")

    def time_reading(self, column: str, kind: Kind) -> Reading:
        if kind is Kind.DATE:
            return super().time_reading(column, kind)
        return Reading(column, has_zone=kind is Kind.INSTANT, kind=kind)

    def longer_than(self, start: str, end: str, micros: int, reading: Reading) -> str:
        if not reading.kind or micros % 1000:  # An interval has milliseconds.
            return super().longer_than(start, end, micros, reading)
        seconds, fraction = divmod(micros, MICROS_PER_SECOND)
        return f"{end} > {start} + INTERVAL '{seconds}.{fraction // 1000:03}' SECOND"

    def matches(self, text: str, regex: str) -> str:
        # The # is there because $ also matches before a final line break.
        return f"regexp_like({text} || '#', '^{regex}#$')"

    def parsed(self, text: str) -> str:
        return f"TRY_CAST({text} AS TIMESTAMP)"

    def written(self, time: str) -> str:
        return f"SUBSTR({self.text(time)}, 1, 19)"


class Athena(Trino):
    name = "Athena"
