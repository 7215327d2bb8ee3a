"""Counts on the worker. The database filters and orders, and the needed columns pass through in chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter

import pandas as pd

from airflow_timeliness.delay.check import LARGEST_GAPS, Gap, Totals
from airflow_timeliness.delay.count.series import Moment, Series
from airflow_timeliness.delay.count.sorting import TimedRow, in_time_order
from airflow_timeliness.delay.dialects.base import Dialect
from airflow_timeliness.delay.formats.readers import Epoch
from airflow_timeliness.sql import session


class StreamedCount:
    def __init__(self, series: Series) -> None:
        self._series = series
        self.method = f"on the worker, from rows that {series.engine.name} filtered and ordered"
        self._is_sorted = series.kind.is_time or (series.kind.is_number and isinstance(series.time_format, Epoch))
        self._keys = slice(2, 2 + len(series.keys))
        self._rows = self._null_times = self._count = 0
        self._largest: list[tuple[TimedRow, TimedRow]] = []
        self._extremes: list[int] = []
        self.sql = [self._plan()]

        with closing(series.engine.session.chunks(self.sql[0])) as chunks:
            rows = self._timed(chunks)
            if not self._is_sorted:
                runs = groupby(rows, lambda timed: timed[1][self._run])
                rows = (timed for _, run in runs for timed in in_time_order(run, session.CHUNK_ROWS))
            self._measure(rows)
        if self._extremes and isinstance(series.time_format, Epoch):
            series.time_format.reject_larger_unit(series.time.name, *self._extremes)
        self.totals = Totals(self._count, self._rows, self._null_times)

    def largest_gaps(self) -> list[Gap]:
        return [
            self._series.gap(row[self._keys], Moment(before, row_before[0]), Moment(after, row[0]))
            for (before, row_before), (after, row) in self._largest
        ]

    def _plan(self) -> str:
        """Write the query, and note where in a row its partition and its run of equal order values show.

        A row is the stored time, its microseconds where the engine gives them, and the keys.
        """
        series, engine, time = self._series, self._series.engine, self._series.time.sql
        columns = {"stored_time": time, "micros": "0"}
        self._has_micros = isinstance(engine, Dialect) and series.kind.is_time
        if isinstance(engine, Dialect) and series.kind.is_time:
            # Some drivers hand over an instant as the session's wall clock.
            micros = engine.micros(time, series.kind)
            columns = {"stored_time": f"CASE WHEN {micros} IS NULL THEN {engine.text(time)} END", "micros": micros}
        columns |= {alias: column.sql for alias, column in series.keys.items()}

        partition = list(series.partition_keys)
        run = [] if self._is_sorted else partition + series.sort[: series.sort.index("moment")]
        self._partition, self._run = slice(2, 2 + len(partition)), slice(2, 2 + len(run))
        if (partition or run) and engine.has_windows(series.table, series.time):
            # Only the database knows which values are equal: 'EU' and 'eu' may be one partition, in mixed order.
            for alias, keys in {"partition_number": partition, "run_number": run}.items():
                ranked = ", ".join(columns[key] for key in keys)
                columns[alias] = f"DENSE_RANK() OVER (ORDER BY {ranked})" if keys else "0"
            self._partition, self._run = slice(-2, -1), slice(-1, None)

        time_alias = "micros" if self._has_micros else "stored_time"
        order = [time_alias if key == "moment" else key for key in series.sort if self._is_sorted or key != "moment"]
        # By position, since an alias could also be the name of a column.
        positions = ", ".join(str(list(columns).index(alias) + 1) for alias in partition + order)
        selected = ",\n       ".join(f"{sql} AS {alias}" for alias, sql in columns.items())
        return f"SELECT {selected}\n{series.table.rows()}" + (f"\nORDER BY {positions}" if positions else "")

    def _timed(self, chunks: Iterable[list[session.Row]]) -> Iterator[TimedRow]:
        """Read the times, and leave out the rows that have none."""
        series = self._series
        read = series.time_format.micros
        for chunk in chunks:
            rows = [row for row in chunk if row[0] is not None or (self._has_micros and row[1] is not None)]
            self._rows += len(chunk)
            self._null_times += len(chunk) - len(rows)
            try:
                times = [row[1] if row[0] is None else read(row[0]) for row in rows]
            except ValueError:
                series.time_format.reject_misfits(series.time.name, (row[0] for row in rows if row[0] is not None))
                raise
            for position, column in enumerate(series.order_keys.values(), 2 + len(series.partition)):
                if any(row[position] is None for row in rows):
                    raise series.null_order_error(column)
            yield from zip(times, rows, strict=True)

    def _measure(self, rows: Iterator[TimedRow]) -> None:
        carried: list[TimedRow] = []
        while fresh := list(islice(rows, session.CHUNK_ROWS)):
            chunk, carried = carried + fresh, fresh[-1:]
            times = pd.Series(map(itemgetter(0), chunk), dtype="Int64")
            seen = [int(times.min()), int(times.max()), *self._extremes]
            self._extremes = [min(seen), max(seen)]
            lengths = times.diff()
            is_gap = lengths.gt(self._series.check.max_micros).fillna(False)
            if self._series.partition:
                partitions = pd.Series([tuple(row[self._partition]) for _, row in chunk], dtype=object)
                is_gap &= partitions == partitions.shift()
            self._count += int(is_gap.sum())
            self._largest += [
                (chunk[i - 1], chunk[i]) for i in lengths[is_gap].nlargest(LARGEST_GAPS, keep="all").index
            ]
            self._largest.sort(key=lambda pair: (pair[0][0] - pair[1][0], pair[1][0]))
            del self._largest[LARGEST_GAPS:]
