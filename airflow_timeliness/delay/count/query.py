"""The SQL of a count that runs inside the database."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from airflow_timeliness.delay.check import LARGEST_GAPS
from airflow_timeliness.delay.count.series import Series
from airflow_timeliness.delay.dialects.base import Dialect, Kind, Reading
from airflow_timeliness.delay.formats.readers import Epoch

_SUSPECTS = 200


@dataclass(frozen=True)
class Query:
    series: Series
    dialect: Dialect
    reading: Reading
    skips_nulls: bool
    """Leave out the rows without a time, which then take a query of their own to count."""
    has_ties: bool

    def totals(self) -> str:
        """One row: the rows, those whose time was read, the gaps, and the values of each order column.

        For numbers since 1970, the earliest and the latest follow.
        """
        counts = {
            "all_rows": "COUNT(*)",
            "read_rows": self.dialect.count_read(self.reading),
            "gaps": self.dialect.count_if(self._is_gap),
        }
        counts |= {f"{key}_rows": f"COUNT({key})" for key in self.series.order_keys}
        if isinstance(self.series.time_format, Epoch):
            counts |= {"earliest": "COALESCE(MIN(moment), 0)", "latest": "COALESCE(MAX(moment), 0)"}
        return _with(self._paired(with_stored=False), f"{_select(counts)}\nFROM tl_paired")

    def null_times(self) -> str:
        # In MySQL, IS NULL also finds the date 0000-00-00 in a NOT NULL column.
        time = self.series.time.sql
        return f"SELECT COUNT(*) - COUNT({time}) AS null_times\n{self.series.table.rows(f'{time} IS NULL')}"

    def largest_gaps(self) -> str:
        """The microseconds and stored value of the time before and the time after, and then the keys."""
        shows_stored = self.series.shows_stored_time
        columns = {}
        for side, prefix in {"before": "previous_", "after": ""}.items():
            moment = f"{prefix}moment"
            columns[f"micros_{side}"] = self.dialect.micros(moment, Kind.LOCAL) if self.reading.is_timestamp else moment
            columns[f"stored_{side}"] = f"{prefix}stored_time" if shows_stored else "NULL"
        columns |= {key: key for key in self.series.keys}
        order = ", ".join(["moment - previous_moment DESC", "moment", *self.series.keys])
        return _with(
            self._paired(with_stored=shows_stored),
            f"{_select(columns)}\nFROM tl_paired\nWHERE {self._is_gap}\nORDER BY {order}\nLIMIT {LARGEST_GAPS}",
        )

    def suspects(self) -> str:
        """Some of the values that the reading does not vouch for."""
        column = self.series.time.sql
        steps = self._steps({"stored_time": self.dialect.text(column) if self.series.kind.is_time else column})
        unread = "stored_time IS NOT NULL AND moment IS NULL"
        return _with(steps, f"SELECT stored_time\nFROM tl_times\nWHERE {unread}\nLIMIT {_SUSPECTS}")

    @property
    def _is_gap(self) -> str:
        return self.dialect.longer_than(self.series.check.max_micros, self.reading)

    def _paired(self, with_stored: bool) -> dict[str, str]:
        series = self.series
        carried = {alias: column.sql for alias, column in series.keys.items()}
        order = [key for key in series.sort if self.has_ties or key != "moment" or series.time in series.order]
        if with_stored:
            carried["stored_time"] = series.time.sql
        lagged = ["moment", "stored_time"] if with_stored else ["moment"]
        return self._steps(carried) | self.dialect.pair("tl_times", list(series.partition_keys), order, lagged)

    def _steps(self, carried: Mapping[str, str]) -> dict[str, str]:
        """The reading, one named query for each step, with the carried columns passed along to ``tl_times``."""
        timed_only = [f"{self.series.time.sql} IS NOT NULL"] if self.skips_nulls else []
        steps, source = {}, self.series.table.rows(*timed_only)
        fence = self.dialect.fence if len(self.reading.steps) > 1 else ""
        for number, step in enumerate(self.reading.steps, 1):
            name = "tl_times" if number == len(self.reading.steps) else f"tl_step_{number}"
            steps[name] = f"{_select({**carried, **step})}\n{source}{fence}"
            carried, source = {alias: alias for alias in carried}, f"FROM {name}"
        return steps


def _select(columns: Mapping[str, str]) -> str:
    return "SELECT " + ",\n       ".join(sql if sql == alias else f"{sql} AS {alias}" for alias, sql in columns.items())


def _with(named: Mapping[str, str], final: str) -> str:
    return "WITH " + ", ".join(f"{name} AS (\n{sql}\n)" for name, sql in named.items()) + f"\n{final}"
