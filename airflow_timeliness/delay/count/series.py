"""A check, bound to the real columns of a real table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airflow_timeliness.delay.check import Check, Gap, plain
from airflow_timeliness.delay.dialects.base import Engine, Kind
from airflow_timeliness.delay.formats.readers import EPOCH, ISO, NATIVE, NUMBERS_NEED_A_FORMAT, Epoch, TimeFormat
from airflow_timeliness.delay.interval import MICROSECOND
from airflow_timeliness.sql.errors import CheckError
from airflow_timeliness.sql.table import Column, Table


@dataclass(frozen=True)
class Moment:
    micros: int
    stored: object


class Series:
    def __init__(self, check: Check, engine: Engine) -> None:
        self.check = check
        self.engine = engine
        self.table = Table(engine.session, check.table, check.filters)
        self.time = self.table.column(check.time_field)
        self.partition = self._columns(check.partition_by)
        if self.time in self.partition:
            raise CheckError(f"partitioned by its time field {self.time.name!r}, the check could never find a gap")
        self.order = self._columns(check.order_by) or [self.time]
        self.kind = engine.kind_of(self.table, self.time)
        if self.kind.is_number and check.time_format is ISO:
            raise CheckError(f"column {self.time.name!r} holds numbers; {NUMBERS_NEED_A_FORMAT}")
        # A rule written for text keeps working when the column becomes a real timestamp.
        self.time_format: TimeFormat = NATIVE if self.kind.is_time else check.time_format

        self.partition_keys = {f"part_{n}": column for n, column in enumerate(self.partition, 1)}
        self.order_keys = {f"order_{n}": column for n, column in enumerate(self.order, 1) if column != self.time}
        self.keys = self.partition_keys | self.order_keys
        """The columns that a query selects besides the time, by their aliases."""
        self.sort = [f"order_{n}" if column != self.time else "moment" for n, column in enumerate(self.order, 1)]
        """The aliases that order a partition. Time breaks ties."""
        if "moment" not in self.sort:
            self.sort.append("moment")

    def _columns(self, names: Sequence[str]) -> list[Column]:
        columns = map(self.table.column, names)
        return list(dict.fromkeys(self.time if self._is_time(column) else column for column in columns))

    def _is_time(self, column: Column) -> bool:
        if self.engine.ignores_letter_case:
            return column.name.casefold() == self.time.name.casefold()
        return column == self.time

    @property
    def shows_stored_time(self) -> bool:
        """Text is shown as written, which is how a reader will search for it."""
        return not self.kind.is_time and not isinstance(self.time_format, Epoch)

    def gap(self, keys: Sequence[Any], before: Moment, after: Moment) -> Gap:
        """Describe a gap, from the values of ``self.keys`` in the row after it."""
        values = dict(zip(self.keys.values(), map(plain, keys), strict=True))
        time = self._show(after)
        return Gap(
            order={column.name: values.get(column, time) for column in self.order},
            partition={column.name: values[column] for column in self.partition},
            previous_time=self._show(before),
            time=time,
            micros=after.micros - before.micros,
        )

    def _show(self, moment: Moment) -> str:
        if self.shows_stored_time:
            stored = moment.stored
            return str(plain(stored.decode() if isinstance(stored, bytes | bytearray) else stored)).rstrip(" ")
        try:
            time = EPOCH + moment.micros * MICROSECOND
        except OverflowError:
            return "after the year 9999" if moment.micros > 0 else "before the year 1"
        return str(plain(time.replace(tzinfo=None) if self.kind in (Kind.LOCAL, Kind.DATE) else time))

    def null_order_error(self, column: Column) -> CheckError:
        return CheckError(
            f"the order column {column.name!r} is NULL in some rows, which therefore have no place in the order; "
            f"leave them out with the filter {column.sql} IS NOT NULL"
        )
