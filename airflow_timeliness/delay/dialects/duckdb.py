"""DuckDB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from airflow_timeliness.delay.dialects.base import Dialect, Kind, Reading
from airflow_timeliness.delay.formats.layout import Layout
from airflow_timeliness.delay.interval import MICROS_PER_SECOND

_STRFTIME = {
    ("year", 4): "%Y",
    ("month", 2): "%m",
    ("day", 2): "%d",
    ("hour", 2): "%H",
    ("minute", 2): "%M",
    ("second", 2): "%S",
    ("fraction", 3): "%g",
    ("fraction", 6): "%f",
}


class DuckDB(Dialect):
    name = "DuckDB"
    is_columnar = True
    opening = ("BEGIN TRANSACTION READ ONLY",)
    kinds: ClassVar[Mapping[Any, Kind]] = {
        "TIMESTAMP WITH TIME ZONE": Kind.INSTANT,
        **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], Kind.LOCAL),
        "DATE": Kind.DATE,
        **{
            sign + size: Kind.INTEGER
            for sign in ("", "U")
            for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
        },
        **dict.fromkeys(["FLOAT", "DOUBLE"], Kind.FLOAT),
        "DECIMAL": Kind.DECIMAL,
    }

    def type_of(self, query: str) -> str:
        return str(self.session.rows(f"DESCRIBE {query}")[0][1]).partition("(")[0]

    def matches(self, text: str, regex: str) -> str:
        return f"regexp_full_match({text}, '{regex}')"

    def micros(self, time: str, kind: Kind) -> str:
        return f"epoch_us({time})"

    def wall_micros(self, text: str) -> str:
        return f"epoch_us(CAST({text} AS TIMESTAMP))"

    def quick_reading(self, text: str, layout: Layout) -> Reading | None:
        """Parse, write back and compare, at a fraction of the cost of a regular expression."""
        if any(piece.field and (piece.field, piece.width) not in _STRFTIME for piece in layout.pieces):
            return None
        codes = "".join(_STRFTIME[p.field, p.width or 0] if p.field else p.letters for p in layout.pieces)
        if "%Y" not in codes:
            return None
        wall = f"SUBSTR({text}, 1, {layout.width})" if layout.offset else text
        if codes == "%Y-%m-%d %H:%M:%S":
            parsed, written = f"TRY_CAST({wall} AS TIMESTAMP)", "CAST(parsed AS VARCHAR)"
        else:
            parsed, written = f"try_strptime({wall}, '{codes}')", f"strftime(parsed, '{codes}')"
        first, shift = {"wall": wall, "parsed": parsed}, ""
        if layout.offset:
            shifts = " ".join(
                f"WHEN '{o}' THEN {minutes * 60 * MICROS_PER_SECOND}" for o, minutes in layout.likely_offsets.items()
            )
            first["shift"], shift = f"CASE {layout.offset_text(text)} {shifts} END", " - shift"
        # DuckDB also writes back a fraction, "infinity", the year 0 and years of five digits.
        exact = f"{written} = wall AND strlen(wall) = {layout.width} AND parsed >= TIMESTAMP '0001-01-01'"
        return Reading([first, {"moment": f"CASE WHEN {exact} THEN epoch_us(parsed){shift} END"}])
