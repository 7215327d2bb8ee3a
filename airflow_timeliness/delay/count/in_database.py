"""Counts inside the database.

A passing check should cost one pass over the table, like the query that its author would write by hand. So the first
query assumes that the table goes on as its first rows begin, and counts whatever would prove that wrong. Only then does
a more careful one run.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_timeliness.delay.check import Gap, Totals
from airflow_timeliness.delay.count.query import Query
from airflow_timeliness.delay.count.readings import quick_reading, thorough_reading
from airflow_timeliness.delay.count.series import Moment, Series
from airflow_timeliness.delay.dialects.base import Dialect
from airflow_timeliness.delay.formats.readers import Epoch


@dataclass
class DatabaseCount:
    query: Query
    totals: Totals
    sql: list[str]

    @property
    def method(self) -> str:
        return f"inside {self.query.dialect.name}"

    def largest_gaps(self) -> list[Gap]:
        self.sql.append(self.query.largest_gaps())
        return [
            self.query.series.gap(keys, Moment(int(before), stored_before), Moment(int(after), stored_after))
            for before, stored_before, after, stored_after, *keys in self.query.dialect.session.rows(self.sql[-1])
        ]


def count_in_database(series: Series) -> DatabaseCount | None:
    """Count, or give None where the engine cannot read every time exactly."""
    dialect = series.engine
    if not isinstance(dialect, Dialect) or not dialect.has_windows(series.table, series.time):
        return None
    if not (reading := thorough_reading(series, dialect)):
        return None
    sample = [] if dialect.is_columnar and series.kind.is_time else dialect.sample(series.table, series.time)
    thorough = Query(
        series,
        dialect,
        reading,
        skips_nulls=dialect.is_columnar or None in sample,
        has_ties=not dialect.is_unique(series.table, [*series.partition, *series.order]),
    )
    quick = quick_reading(series, dialect, sample)
    if counted := _count(replace(thorough, reading=quick or reading)):
        return counted
    if suspects := [row[0] for row in dialect.session.rows(thorough.suspects())]:
        series.time_format.reject_misfits(series.time.name, suspects)
        return None
    return _count(thorough) if quick else None


def _count(query: Query) -> DatabaseCount | None:
    series, session, sql = query.series, query.dialect.session, [query.totals()]
    try:
        rows, read, gaps, *others = map(int, session.rows(sql[0])[0])
    except Exception as error:
        if not query.dialect.is_bad_value(error):
            raise
        session.recover()
        return None
    nulls = 0
    if query.skips_nulls or read < rows:
        sql.append(query.null_times())
        nulls = int(session.rows(sql[1])[0][0])
    timed = rows if query.skips_nulls else rows - nulls
    if read < timed:
        return None
    # Ordered by time alone, the NULLs were all at one end. Otherwise one may have stood in a gap.
    if timed < rows and series.order_keys:
        return _count(replace(query, skips_nulls=True))
    for column in series.order_keys.values():
        if others.pop(0) < timed:
            raise series.null_order_error(column)
    if isinstance(series.time_format, Epoch):
        series.time_format.reject_larger_unit(series.time.name, *others)
    return DatabaseCount(query, Totals(count=gaps, rows=timed + nulls, null_times=nulls), sql)
