"""Counts on the worker. The database filters and orders, and the needed columns pass through in chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter

import pandas as pd

from airflow_timeliness.delay import session
from airflow_timeliness.delay.check import LARGEST_GAPS, Gap, Totals
from airflow_timeliness.delay.dialects.base import Dialect
from airflow_timeliness.delay.formats import Epoch
from airflow_timeliness.delay.sorting import TimedRow, in_time_order
from airflow_timeliness.delay.target import Moment, Target


class StreamedCount:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.method = f"on the worker, from rows that {target.engine.name} filtered and ordered"
        self._is_sorted = target.kind.is_time or (target.kind.is_number and isinstance(target.time_format, Epoch))
        self._keys = slice(2, 2 + len(target.keys))
        self._rows = self._null_times = self._count = 0
        self._largest: list[tuple[TimedRow, TimedRow]] = []
        self._extremes: list[int] = []
        self.sql = [self._plan()]

        with closing(target.engine.session.chunks(self.sql[0])) as chunks:
            rows = self._timed(chunks)
            if not self._is_sorted:
                runs = groupby(rows, lambda timed: timed[1][self._run])
                rows = (timed for _, run in runs for timed in in_time_order(run, session.CHUNK_ROWS))
            self._measure(rows)
        if self._extremes and isinstance(target.time_format, Epoch):
            target.time_format.reject_larger_unit(target.time.name, *self._extremes)
        self.totals = Totals(self._count, self._rows, self._null_times)

    def largest_gaps(self) -> list[Gap]:
        return [
            self._target.gap(row[self._keys], Moment(before, row_before[0]), Moment(after, row[0]))
            for (before, row_before), (after, row) in self._largest
        ]

    def _plan(self) -> str:
        """Write the query, and note where in a row its partition and its run of equal order values show.

        A row is the stored time, its microseconds where the engine gives them, and the keys.
        """
        target, engine, time = self._target, self._target.engine, self._target.time.sql
        columns = {"stored_time": time, "micros": "0"}
        self._has_micros = isinstance(engine, Dialect) and target.kind.is_time
        if isinstance(engine, Dialect) and target.kind.is_time:
            # Some drivers hand over an instant as the session's wall clock.
            micros = engine.micros(time, target.kind)
            columns = {"stored_time": f"CASE WHEN {micros} IS NULL THEN {engine.text(time)} END", "micros": micros}
        columns |= {alias: column.sql for alias, column in target.keys.items()}

        partition = list(target.partition_keys)
        run = [] if self._is_sorted else partition + target.sort[: target.sort.index("moment")]
        self._partition, self._run = slice(2, 2 + len(partition)), slice(2, 2 + len(run))
        if (partition or run) and engine.has_windows(target.table, target.time):
            # Only the database knows which values are equal: 'EU' and 'eu' may be one partition, in mixed order.
            for alias, keys in {"partition_number": partition, "run_number": run}.items():
                ranked = ", ".join(columns[key] for key in keys)
                columns[alias] = f"DENSE_RANK() OVER (ORDER BY {ranked})" if keys else "0"
            self._partition, self._run = slice(-2, -1), slice(-1, None)

        time_alias = "micros" if self._has_micros else "stored_time"
        order = [time_alias if key == "moment" else key for key in target.sort if self._is_sorted or key != "moment"]
        # By position, since an alias could also be the name of a column.
        positions = ", ".join(str(list(columns).index(alias) + 1) for alias in partition + order)
        selected = ",\n       ".join(f"{sql} AS {alias}" for alias, sql in columns.items())
        return f"SELECT {selected}\n{target.table.rows()}" + (f"\nORDER BY {positions}" if positions else "")

    def _timed(self, chunks: Iterable[list[session.Row]]) -> Iterator[TimedRow]:
        """Read the times, and leave out the rows that have none."""
        target = self._target
        read = target.time_format.micros
        for chunk in chunks:
            rows = [row for row in chunk if row[0] is not None or (self._has_micros and row[1] is not None)]
            self._rows += len(chunk)
            self._null_times += len(chunk) - len(rows)
            try:
                times = [row[1] if row[0] is None else read(row[0]) for row in rows]
            except ValueError:
                target.time_format.reject_misfits(target.time.name, (row[0] for row in rows if row[0] is not None))
                raise
            for position, column in enumerate(target.order_keys.values(), 2 + len(target.partition)):
                if any(row[position] is None for row in rows):
                    raise target.null_order_error(column)
            yield from zip(times, rows, strict=True)

    def _measure(self, rows: Iterator[TimedRow]) -> None:
        carried: list[TimedRow] = []
        while fresh := list(islice(rows, session.CHUNK_ROWS)):
            chunk, carried = carried + fresh, fresh[-1:]
            times = pd.Series(map(itemgetter(0), chunk), dtype="Int64")
            seen = [int(times.min()), int(times.max()), *self._extremes]
            self._extremes = [min(seen), max(seen)]
            lengths = times.diff()
            is_gap = lengths.gt(self._target.check.max_micros).fillna(False)
            if self._target.partition:
                partitions = pd.Series([tuple(row[self._partition]) for _, row in chunk], dtype=object)
                is_gap &= partitions == partitions.shift()
            self._count += int(is_gap.sum())
            self._largest += [
                (chunk[i - 1], chunk[i]) for i in lengths[is_gap].nlargest(LARGEST_GAPS, keep="all").index
            ]
            self._largest.sort(key=lambda pair: (pair[0][0] - pair[1][0], pair[1][0]))
            del self._largest[LARGEST_GAPS:]
