"""Counts inside the database.

A passing check should cost one pass over the table, like the query that its author would write by hand. So the first
query assumes that the table goes on as its first rows begin, and counts whatever would prove that wrong. Only then does
a more careful one run.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_timeliness.delay.check import Gap, Totals
from airflow_timeliness.delay.dialects.base import Dialect
from airflow_timeliness.delay.query import Query
from airflow_timeliness.delay.readings import quick_reading, thorough_reading
from airflow_timeliness.delay.target import Moment, Target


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
            self.query.target.gap(keys, Moment(int(before), stored_before), Moment(int(after), stored_after))
            for before, stored_before, after, stored_after, *keys in self.query.dialect.session.rows(self.sql[-1])
        ]


def count_in_database(target: Target) -> DatabaseCount | None:
    """Count, or give None where the engine cannot read every time exactly."""
    dialect = target.engine
    if not isinstance(dialect, Dialect) or not dialect.has_windows(target.table, target.time):
        return None
    if not (reading := thorough_reading(target, dialect)):
        return None
    sample = dialect.sample(target.table, target.time)
    thorough = Query(
        target,
        dialect,
        reading,
        sets_nulls_aside=not sample or None in sample,
        has_ties=not dialect.is_unique(target.table, [*target.partition, *target.order]),
    )
    quick = quick_reading(target, dialect, sample)
    if counted := _count(replace(thorough, reading=quick or reading)):
        return counted
    if suspects := [row[0] for row in dialect.session.rows(thorough.suspects())]:
        target.time_format.reject_misfits(target.time.name, suspects)
        return None
    return _count(thorough) if quick else None


def _count(query: Query) -> DatabaseCount | None:
    target, dialect, sql = query.target, query.dialect, query.totals()
    try:
        rows, timed, read, gaps, *ordered = map(int, dialect.session.rows(sql)[0])
    except Exception as error:
        if not dialect.is_bad_value(error):
            raise
        dialect.session.recover()
        return None
    if read < timed:
        return None
    if timed < rows and target.order_keys and not query.sets_nulls_aside:
        return _count(replace(query, sets_nulls_aside=True))
    for column, values in zip(target.order_keys.values(), ordered, strict=True):
        if values < timed:
            raise target.null_order_error(column)
    return DatabaseCount(query, Totals(count=gaps, rows=rows, null_times=rows - timed), [sql])
