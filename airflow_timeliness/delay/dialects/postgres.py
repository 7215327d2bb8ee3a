"""PostgreSQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Dialect, Kind, Reading
from airflow_timeliness.delay.formats.layout import Layout, cut
from airflow_timeliness.delay.interval import MICROSECOND, describe_interval
from airflow_timeliness.sql.session import Session
from airflow_timeliness.sql.table import Column, Table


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
    float_type = "DOUBLE PRECISION"
    fence = "\nOFFSET 0"

    @classmethod
    def answers(cls, session: Session) -> bool:
        # Redshift says PostgreSQL 8, and CockroachDB its own name.
        [[version]] = session.rows("SELECT version()")
        return str(version).startswith("PostgreSQL ") and session.connection.info.server_version >= 120000

    def samples_unfiltered(self, table: Table) -> bool:
        stored = f"SELECT 1 FROM pg_class WHERE oid = {_oid(table)} AND relkind IN ('r', 'p', 'm')"
        return bool(self.session.rows(stored))

    def is_unique(self, table: Table, columns: Sequence[Column]) -> bool:
        # An index does not cover the tables that inherit from its own.
        keys = self.session.rows(
            "SELECT ARRAY(SELECT CAST(attname AS TEXT) FROM pg_attribute"
            "             WHERE attrelid = indrelid AND attnum = ANY (indkey) AND attnotnull) AS names, indnatts"
            " FROM pg_index JOIN pg_class ON pg_class.oid = indrelid"
            f" WHERE indrelid = {_oid(table)} AND indisunique AND indisvalid AND indpred IS NULL"
            " AND (relkind = 'p' OR NOT relhassubclass)"
        )
        return any(len(names) == size and set(names) <= {column.name for column in columns} for names, size in keys)

    def is_bad_value(self, error: Exception) -> bool:
        return isinstance(error, self.session.connection.DataError)

    def count_if(self, condition: str) -> str:
        return f"COUNT(*) FILTER (WHERE {condition})"

    def text(self, value: str) -> str:
        # Other collations are slower, and some refuse LIKE and regular expressions.
        return f'CAST({value} AS TEXT) COLLATE "C"'

    def matches(self, text: str, regex: str) -> str:
        return f"{text} ~ '^{regex}$'"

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
        steps, separator = [], "T" if layout.is_iso_with_t else " "
        if not (layout.is_iso_with_t or layout.parts == [range(1, layout.width + 1)]):
            steps.append({"iso": _in_iso_order(text, layout)})
            text = "iso"
        # The cast ignores an offset, and would take much else that only the comparison refuses.
        parsed = f"CAST({text} AS TIMESTAMP)"
        if separator == " " and not layout.fraction_width and not layout.offset:
            moment = "CASE WHEN CAST(parsed AS TEXT) = iso AND octet_length(iso) = 19 THEN parsed END"
            steps.append({"iso": text, "parsed": parsed})
        else:
            moment = _checked_as_bytes(layout, separator)
            steps.append({"bytes": f"textsend({text})", "parsed": parsed})
        return Reading([*steps, {"moment": moment}], is_timestamp=True)

    def count_read(self, reading: Reading) -> str:
        # From version 17, subtracting "infinity" is no error.
        return self.count_if("isfinite(moment)") if reading.is_timestamp else super().count_read(reading)

    def longer_than(self, micros: int, reading: Reading) -> str:
        if not reading.is_timestamp:
            return super().longer_than(micros, reading)
        return f"moment - previous_moment > INTERVAL '{describe_interval(micros * MICROSECOND)}'"


def _in_iso_order(text: str, layout: Layout) -> str:
    """The text rearranged, with its offset last. LIKE checks the characters that this leaves behind."""
    parts, like = layout.parts, layout.like
    rest = layout.width if layout.offset else None
    if isinstance(last := parts[-1], range) and last.stop > layout.width:
        parts, rest = parts[:-1], last.start - 1
    # LEFT and RIGHT count fewer characters than SUBSTR does.
    cuts = [f"LEFT({text}, {len(p)})" if isinstance(p, range) and p.start == 1 else cut(text, p) for p in parts]
    if rest is not None:
        cuts.append(f"RIGHT({text}, -{rest})" if rest else text)
        like = f"{like[:rest]}%"
    return f"CASE WHEN {text} LIKE '{like}' THEN {' || '.join(cuts)} END"


def _checked_as_bytes(layout: Layout, separator: str) -> str:
    """The moment, if writing it back gives the same bytes. Cutting bytes is much cheaper than cutting characters."""
    width = 20 + layout.fraction_width if layout.fraction_width else 19
    # PostgreSQL writes no trailing zeros, so a fraction needs a last digit that is not one, or padding and its dot.
    if layout.fraction_width < 6:
        written, guard = "textsend(CAST(parsed + INTERVAL '1 microsecond' AS TEXT))", ""
    else:
        written = "set_byte(textsend(CAST(parsed AS TEXT) || '0000000'), 19, 46)"
        guard = " AND parsed >= TIMESTAMP '0001-01-01'"  # Or " BC" could stand for three decimals.
    # A year of five digits loses a digit of its day to the separator.
    written = f"set_byte(SUBSTR({written}, 1, {width}), 10, {ord(separator)})"
    if not layout.offset:
        return f"CASE WHEN {written} = bytes{guard} THEN parsed END"
    shifts = " ".join(f"WHEN '{o}' THEN INTERVAL '{minutes} minutes'" for o, minutes in layout.likely_offsets.items())
    shift = f"CASE SUBSTR(bytes, {width + 1}) {shifts} END"
    return f"CASE WHEN {written} = SUBSTR(bytes, 1, {width}){guard} THEN parsed - {shift} END"


def _oid(table: Table) -> str:
    return "to_regclass(E'" + table.sql.replace("\\", "\\\\").replace("'", "''") + "')"
