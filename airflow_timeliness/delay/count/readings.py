"""The SQL that turns a time column into something to subtract."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_timeliness.delay.count.series import Series
from airflow_timeliness.delay.dialects.base import Dialect, Reading, TextDialect
from airflow_timeliness.delay.formats.layout import Layout
from airflow_timeliness.delay.formats.readers import Epoch, offset_micros


def reading_for(series: Series, dialect: Dialect, texts: Sequence[str]) -> Reading | None:
    """None where the column is beyond SQL. Text is expected to be written like ``texts``."""
    column, time_format = series.time.sql, series.time_format
    if series.kind.is_time:
        return dialect.time_reading(column, series.kind)
    if isinstance(time_format, Epoch) and (series.kind.is_number or isinstance(dialect, TextDialect)):
        return Reading(dialect.epoch_micros(column, series.kind, time_format), has_zone=True)
    if not isinstance(dialect, TextDialect) or not (layout := Layout.of(time_format, texts)):
        return None
    if layout.mixes_zones and not series.check.clock.is_utc:
        return None
    text = dialect.text(column)
    return replace(dialect.own_reading(text, layout) or _text_reading(text, layout, dialect), has_zone=layout.has_zone)


def _text_reading(text: str, layout: Layout, dialect: TextDialect) -> Reading:
    """The offset is applied here, since engines drop it, or bring in the session's zone where there is none."""
    is_whole = layout.parts == [range(1, layout.width + 1)] and not layout.has_tail
    cuts = [f"'{p}'" if isinstance(p, str) else f"SUBSTR({text}, {p.start}, {len(p)})" for p in layout.parts]
    has_head = dialect.like(text, layout.like + ("%" if layout.has_tail else ""))
    columns = {"tl_iso": f"CASE WHEN {has_head} THEN {text if is_whole else dialect.concat(cuts)} END"}
    conditions, micros = ["tl_iso >= '0001'"], dialect.exact_micros("tl_iso")

    def by_offset(values: Sequence[object]) -> str:
        # The empty offset comes last, as it ends every text.
        pairs = sorted(zip(layout.offsets, values, strict=True), key=lambda pair: not pair[0])
        ending = "_" * layout.width + "%"
        return f"CASE {' '.join(f'WHEN {dialect.like(text, ending + o)} THEN {value}' for o, value in pairs)} END"

    if layout.has_tail:
        widths = [
            f"SUBSTR({text}, {layout.width + 1}, LENGTH({text}) - {layout.width + len(o)})" for o in layout.offsets
        ]
        columns["tl_fraction"] = by_offset(widths)
        conditions.append(_is_fraction("tl_fraction", layout, dialect))
    if layout.fraction_width:
        digits = dialect.concat(["SUBSTR(tl_fraction, 2)" if layout.is_iso else "tl_fraction", "'000000'"])
        micros += f" + {dialect.integer(f'SUBSTR({digits}, 1, 6)')}"  # Decimals past the sixth are dropped.
    if layout.has_zone:
        columns["tl_offset"] = by_offset([dialect.integer(str(offset_micros(o))) for o in layout.offsets])
        micros += " - tl_offset"
    return Reading(f"CASE WHEN {' AND '.join(conditions)} THEN {micros} END", columns)


def _is_fraction(text: str, layout: Layout, dialect: TextDialect) -> str:
    if not layout.fraction_width:
        return f"LENGTH({text}) = 0"
    return dialect.matches(text, "([.][0-9]+)?" if layout.is_iso else f"[0-9]{{{layout.fraction_width}}}")
