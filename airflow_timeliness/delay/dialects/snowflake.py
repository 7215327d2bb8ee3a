"""Snowflake."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Kind, TextDialect


class Snowflake(TextDialect):
    name = "Snowflake"
    # The connector's codes: FIXED, REAL, DATE, and then TIMESTAMP_LTZ, _TZ and _NTZ.
    kinds: ClassVar[Mapping[Any, Kind]] = {
        0: Kind.DECIMAL,
        1: Kind.FLOAT,
        3: Kind.DATE,
        6: Kind.INSTANT,
        7: Kind.INSTANT,
        8: Kind.LOCAL,
    }

    def local_literal(self, text: str) -> str:
        return f"CAST('{text}' AS TIMESTAMP_NTZ)"

    def instant_literal(self, utc_text: str) -> str:
        return f"CAST('{utc_text}+00:00' AS TIMESTAMP_TZ)"

    def micros(self, time: str, kind: Kind) -> str:
        return f"DATE_PART(epoch_microsecond, {f'CAST({time} AS TIMESTAMP_NTZ)' if kind is Kind.DATE else time})"

    def matches(self, text: str, regex: str) -> str:
        return f"REGEXP_LIKE({text}, '{regex}')"

    def parsed(self, text: str) -> str:
        return f"TRY_TO_TIMESTAMP_NTZ({text}, 'YYYY-MM-DD HH24:MI:SS')"

    def written(self, time: str) -> str:
        return f"TO_CHAR({time}, 'YYYY-MM-DD HH24:MI:SS')"
