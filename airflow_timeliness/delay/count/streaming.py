"""Counts on the worker. The database filters and orders, and the needed columns pass through in chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

from airflow_timeliness.delay.count.column_range import column_range
from airflow_timeliness.delay.count.series import STORED_TIME, TIME, Series, Step
from airflow_timeliness.delay.count.sorting import TimedRow, in_time_order
from airflow_timeliness.delay.count.tally import Tally
from airflow_timeliness.delay.dialects.base import Dialect, Kind
from airflow_timeliness.delay.formats.readers import Epoch
from airflow_timeliness.delay.micros import Moment
from airflow_timeliness.delay.result import Totals
from airflow_timeliness.sql import session


class StreamedCount:
    def __init__(self, series: Series) -> None:
        self._series = series
        self.method = f"on the worker, from rows that {series.engine.name} filtered and ordered"
        self._is_sorted = series.kind.is_time or (series.kind.is_number and isinstance(series.time_format, Epoch))
        self._rows = self._null_times = 0
        self._tally = Tally(series, keys=slice(2, 2 + len(series.keys)))
        self.sql = [self._plan()]

        with closing(series.engine.session.chunks(self.sql[0])) as chunks:
            rows = self._timed(chunks)
            if not self._is_sorted:
                runs = groupby(rows, lambda timed: timed.row[self._run])
                rows = (timed for _, run in runs for timed in in_time_order(run, session.CHUNK_ROWS))
            # A driver's row may be a list, while one that was sorted on disk comes back as a tuple.
            for _, partition in groupby(rows, lambda timed: tuple(timed.row[self._partition])):
                self._tally.add(partition)
        self._tally.finish()
        self.totals = Totals(self._tally.gaps, self._rows, self._null_times)

    def longest_steps(self) -> list[Step]:
        return self._tally.longest_steps

    def _plan(self) -> str:
        """Write the query, and note where in a row its partition and its run of equal order values show.

        A row is the stored time, its microseconds where the engine gives them, and the keys.
        """
        series, engine, time = self._series, self._series.engine, self._series.time.sql
        columns, time_alias = {STORED_TIME: time, TIME: "0"}, STORED_TIME
        if isinstance(engine, Dialect) and series.kind.is_time:
            # Some drivers hand over an instant as a wall clock's time, or as a float.
            micros, time_alias = engine.micros(time, series.kind), TIME
            columns = {STORED_TIME: f"CASE WHEN {micros} IS NULL THEN {engine.text(time)} END", TIME: micros}
        self._has_micros = time_alias == TIME
        columns |= {alias: column.sql for alias, column in series.keys.items()}

        partition = list(series.partition_keys)
        run = [] if self._is_sorted else partition + series.sort[: series.sort.index(TIME)]
        self._partition, self._run = slice(2, 2 + len(partition)), slice(2, 2 + len(run))
        if (partition or run) and engine.has_windows(series.table, series.time):
            # Only the database knows which values are equal: 'EU' and 'eu' may be one partition, in mixed order.
            for alias, keys in {"tl_partition": partition, "tl_run": run}.items():
                ranked = ", ".join(columns[key] for key in keys)
                columns[alias] = f"DENSE_RANK() OVER (ORDER BY {ranked})" if keys else "0"
            self._partition, self._run = slice(-2, -1), slice(-1, None)

        order = [time_alias if key == TIME else key for key in series.sort if self._is_sorted or key != TIME]
        # By position, since an alias could also be the name of a column.
        positions = ", ".join(str(list(columns).index(alias) + 1) for alias in partition + order)
        selected = ",\n       ".join(f"{sql} AS {alias}" for alias, sql in columns.items())
        rows = series.table.rows(*column_range(series).conditions)
        return f"SELECT {selected}\n{rows}" + (f"\nORDER BY {positions}" if positions else "")

    def _timed(self, chunks: Iterable[list[session.Row]]) -> Iterator[TimedRow]:
        """Read the times, and leave out the rows that have none or lie outside the window."""
        series = self._series
        read, instant, has_zone = series.time_format.read, series.check.clock.instant, series.kind is Kind.INSTANT
        for chunk in chunks:
            rows = [row for row in chunk if row[0] is not None or (self._has_micros and row[1] is not None)]
            try:
                timed = [(Moment(int(row[1]), has_zone) if row[0] is None else read(row[0]), row) for row in rows]
            except ValueError:
                series.time_format.reject_misfits(series.time.name, (row[0] for row in rows if row[0] is not None))
                raise
            if series.window:
                timed = [(moment, row) for moment, row in timed if series.edges(moment.has_zone).hold(moment)]
            self._null_times += len(chunk) - len(rows)
            self._rows += len(chunk) - len(rows) + len(timed)
            for position, column in enumerate(series.order_keys.values(), 2 + len(series.partition)):
                if any(row[position] is None for _, row in timed):
                    raise series.null_order_error(column)
            yield from (TimedRow(instant(moment), moment, row) for moment, row in timed)
