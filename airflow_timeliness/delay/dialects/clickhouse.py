"""ClickHouse."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Kind, TextDialect
from airflow_timeliness.delay.micros import MICROS_PER_DAY
from airflow_timeliness.sql.table import Column, Table


class ClickHouse(TextDialect):
    name = "ClickHouse"
    ignores_letter_case = False
    counts_nulls_cheaply = True
    kinds: ClassVar[Mapping[Any, Kind]] = {
        **dict.fromkeys(["DateTime", "DateTime64"], Kind.INSTANT),
        **dict.fromkeys(["Date", "Date32"], Kind.DATE),
        **{f"{sign}Int{bits}": Kind.INTEGER for sign in ("", "U") for bits in (8, 16, 32, 64, 128, 256)},
        **dict.fromkeys(["Float32", "Float64"], Kind.FLOAT),
        "Decimal": Kind.DECIMAL,
    }
    # Both sides of a CASE may be worked out for every row, and only a nullable type takes what it cannot convert.
    text_type = "Nullable(String)"
    integer_type = "Nullable(Int64)"
    decimal_type = "Nullable(Decimal(38, 9))"
    float_type = "Nullable(Float64)"

    def type_of(self, table: Table, column: Column) -> str:
        return re.sub(r"(Nullable|LowCardinality)\(", "", table.type_code(column)).partition("(")[0].rstrip(")")

    def instant_literal(self, utc_text: str) -> str:
        return f"toDateTime64('{utc_text}', 6, 'UTC')"

    def rounded(self, number: str) -> str:
        return self.integer(f"floor(({number} * 2 + 1) / 2)")  # A decimal and 0.5 cannot be added.

    def count_if(self, condition: str) -> str:
        return f"countIf({condition})"

    def never_null(self, time: str) -> str:
        return f"assumeNotNull({time})"  # A window over a nullable type is slower.

    def lag(self, value: str, window: str) -> str:
        # Faster than lagInFrame. The first row gets its own value, and so a step of no length.
        return f"first_value({value}) OVER ({window} ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)"

    def micros(self, time: str, kind: Kind) -> str:
        if kind is Kind.DATE:
            return f"toInt64(toDate32({time})) * toInt64({MICROS_PER_DAY})"
        return f"toUnixTimestamp64Micro(toDateTime64({time}, 6))"

    def matches(self, text: str, regex: str) -> str:
        return f"match({text}, '^{regex}$')"

    def parsed(self, text: str) -> str:
        return f"toDateTime64OrNull({text}, 0, 'UTC')"
