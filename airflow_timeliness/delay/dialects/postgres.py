"""PostgreSQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Dialect, Kind, Reading
from airflow_timeliness.delay.interval import MICROSECOND, describe_interval
from airflow_timeliness.delay.layout import Layout
from airflow_timeliness.delay.names import Column, Table
from airflow_timeliness.delay.session import Session


class Postgres(Dialect):
    name = "PostgreSQL"
    opening = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        # Only how dates are written. The order in which a filter's dates are read stays the session's.
        "SET LOCAL DateStyle = ISO",
    )
    ignores_letter_case = False
    kinds: ClassVar[Mapping[Any, Kind]] = {
        1184: Kind.INSTANT,
        1114: Kind.LOCAL,
        1082: Kind.DATE,
        **dict.fromkeys([20, 21, 23], Kind.INTEGER),
        **dict.fromkeys([700, 701], Kind.FLOAT),
        1700: Kind.DECIMAL,
    }
    text_type = "TEXT"
    float_type = "DOUBLE PRECISION"
    fence = "\nOFFSET 0"

    @classmethod
    def answers(cls, session: Session) -> bool:
        # Redshift says PostgreSQL 8, and CockroachDB its own name.
        [[version]] = session.rows("SELECT version()")
        return str(version).startswith("PostgreSQL ") and session.connection.info.server_version >= 120000

    def is_unique(self, table: Table, columns: Sequence[Column]) -> bool:
        # An index does not cover the tables that inherit from its own.
        keys = self.session.rows(
            "SELECT ARRAY(SELECT CAST(attname AS TEXT) FROM pg_attribute"
            "             WHERE attrelid = indrelid AND attnum = ANY (indkey) AND attnotnull) AS names, indnatts"
            " FROM pg_index JOIN pg_class ON pg_class.oid = indrelid"
            f" WHERE indrelid = to_regclass({_literal(table.sql)}) AND indisunique AND indisvalid AND indpred IS NULL"
            " AND (relkind = 'p' OR NOT relhassubclass)"
        )
        return any(len(names) == size and set(names) <= {column.name for column in columns} for names, size in keys)

    def is_bad_value(self, error: Exception) -> bool:
        return isinstance(error, self.session.connection.DataError)

    def count_if(self, condition: str) -> str:
        return f"COUNT(*) FILTER (WHERE {condition})"

    def matches(self, text: str, regex: str) -> str:
        return f"""{text} COLLATE "C" ~ '^{regex}$'"""

    def micros(self, time: str, kind: Kind) -> str:
        return f"CASE WHEN isfinite({time}) THEN CAST(EXTRACT(EPOCH FROM {time}) * 1000000 AS BIGINT) END"

    def wall_micros(self, text: str) -> str:
        return f"CAST(EXTRACT(EPOCH FROM CAST({text} AS TIMESTAMP)) * 1000000 AS BIGINT)"

    def time_reading(self, column: str, kind: Kind) -> Reading:
        # Subtracting timestamps gives elapsed time, and is much cheaper than EXTRACT.
        moment = f"CAST({column} AS TIMESTAMP)" if kind is Kind.DATE else column
        return Reading([{"moment": moment}], is_timestamp=True)

    def quick_reading(self, text: str, layout: Layout) -> Reading:
        """Cast, write back and compare, at a fraction of the cost of a regular expression."""
        text = f'{text} COLLATE "C"'
        if layout.is_iso_with_t:
            wall = f"REPLACE(LEFT({text}, {layout.width}), 'T', ' ')"
        else:
            wall = self.concat(layout.wall_parts(text))
        if layout.offset:
            shifts = " ".join(
                f"WHEN {text} LIKE '{layout.like}{offset}' THEN INTERVAL '{minutes} minutes'"
                for offset, minutes in layout.likely_offsets.items()
            )
            first, moment = {"wall": wall, "shift": f"CASE {shifts} END"}, "parsed - shift"
        else:
            first, moment = {"wall": f"CASE WHEN {text} LIKE '{layout.like}' THEN {wall} END"}, "parsed"
        # PostgreSQL writes no trailing zeros, so a fraction needs a last digit that is not one, or padding.
        if not layout.fraction_width:
            same = "CAST(parsed AS TEXT) = wall"
        elif layout.fraction_width < 6:
            same = "starts_with(CAST(parsed + INTERVAL '1 microsecond' AS TEXT), wall)"
        else:
            same = "starts_with(CAST(parsed AS TEXT) || '00000', wall) OR CAST(parsed AS TEXT) || '.000000' = wall"
        parsing = {**{alias: alias for alias in first}, "parsed": "CAST(wall AS TIMESTAMP)"}
        return Reading([first, parsing, {"moment": f"CASE WHEN {same} THEN {moment} END"}], is_timestamp=True)

    def count_read(self, reading: Reading) -> str:
        # From version 17, subtracting "infinity" is no error.
        return self.count_if("isfinite(moment)") if reading.is_timestamp else super().count_read(reading)

    def longer_than(self, micros: int, reading: Reading) -> str:
        if not reading.is_timestamp:
            return super().longer_than(micros, reading)
        return f"moment - previous_moment > INTERVAL '{describe_interval(micros * MICROSECOND)}'"


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
