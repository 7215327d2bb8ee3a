"""Chooses and writes the SQL that turns a time column into something to subtract."""

from __future__ import annotations

from airflow_timeliness.delay.count.series import Series
from airflow_timeliness.delay.dialects.base import Dialect, Reading
from airflow_timeliness.delay.formats.layout import Layout, cut
from airflow_timeliness.delay.formats.patterns import OFFSET_HOURS
from airflow_timeliness.delay.formats.readers import DatePattern, Epoch
from airflow_timeliness.delay.interval import MICROS_PER_SECOND

# Engines abort on 30 February, or call it NULL or 2 March. Knowing the calendar, this lets none of them see it.
_ANY_YEAR = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_DATE = f"([1-9][0-9]{{3}}-{_ANY_YEAR}|{_LEAP_YEAR}-02-29)"
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?"
_ISO = f"{_DATE}([T ]{_TIME}(Z|{OFFSET_HOURS}(:?[0-5][0-9])?)?)?"


def thorough_reading(series: Series, dialect: Dialect) -> Reading | None:
    """The reading that vouches for the most values. None where the format is beyond SQL."""
    column, time_format = series.time.sql, series.time_format
    if series.kind.is_time:
        return dialect.time_reading(column, series.kind)
    if isinstance(time_format, Epoch):
        return Reading([{"moment": dialect.epoch_micros(column, series.kind, time_format)}])
    text = dialect.text(column)
    if isinstance(time_format, DatePattern):
        if not (layout := Layout.of(time_format.pieces)):
            return None
        parts = [cut(text, part) for part in layout.parts] + ([layout.offset_text(text)] if layout.offset else [])
        text = f"CASE WHEN {dialect.matches(text, layout.regex)} THEN {dialect.concat(parts)} END"
    return _iso_reading(text, dialect)


def quick_reading(series: Series, dialect: Dialect, sample: list[str | None]) -> Reading | None:
    """A cheaper reading, for a column that looks to be written in one way throughout."""
    if series.kind.is_time:
        return None
    layout = Layout.shared_by([text for text in sample if text is not None], series.time_format)
    return dialect.quick_reading(dialect.text(series.time.sql), layout) if layout else None


def _iso_reading(text: str, dialect: Dialect) -> Reading:
    """The offset is applied here, since engines drop it, or bring in the session's zone where there is none."""
    signed = " ".join(f"WHEN SUBSTR(iso, LENGTH(iso) - {n - 1}, 1) IN ('+', '-') THEN {n}" for n in (6, 5, 3))
    zone_width = f"CASE WHEN LENGTH(iso) < 17 THEN 0 WHEN iso LIKE '%Z' THEN 1 {signed} ELSE 0 END"
    # Seconds, or the whole time, may be missing. Decimals past the sixth are dropped.
    padded = dialect.concat(["wall", "SUBSTR('0000-00-00 00:00:00', LENGTH(wall) + 1)"])
    hours, minutes = dialect.integer("SUBSTR(zone, 2, 2)"), dialect.integer("SUBSTR(zone, LENGTH(zone) - 1)")
    offset = (
        "CASE WHEN LENGTH(zone) < 3 THEN 0 ELSE CASE WHEN zone LIKE '-%' THEN -1 ELSE 1 END"
        f" * ({hours} * 60 + CASE WHEN LENGTH(zone) > 3 THEN {minutes} ELSE 0 END) END"
    )
    return Reading(
        [
            {"candidate": text},
            {"iso": f"CASE WHEN {dialect.matches('candidate', _ISO)} THEN candidate END"},
            {
                "wall": f"SUBSTR(SUBSTR(iso, 1, LENGTH(iso) - {zone_width}), 1, 26)",
                "zone": f"SUBSTR(iso, LENGTH(iso) + 1 - {zone_width})",
            },
            {"moment": f"{dialect.wall_micros(padded)} - {offset} * {60 * MICROS_PER_SECOND}"},
        ]
    )
