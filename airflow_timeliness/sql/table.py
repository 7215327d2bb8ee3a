"""A table and its columns, found by the names that a user gave."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from airflow_timeliness.common.text import did_you_mean, quoted
from airflow_timeliness.sql.errors import CheckError
from airflow_timeliness.sql.quoting import Quoting, unquoted
from airflow_timeliness.sql.session import Session


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    """Qualified, since SQLite and MySQL take an unknown name in double quotes for a string."""


class Table:
    """A table that is known to exist. Names are taken exactly, and failing that in another letter case."""

    def __init__(self, session: Session, name: str, filters: Iterable[str] = ()) -> None:
        self.name = name
        self._session = session
        self._quoting = Quoting(session.hook)
        self._filters = self._quoting.where(filters)
        parts = self._quoting.table_parts(name)
        if error := session.error_of(self._no_rows("1", ".".join(parts))):
            # Left unquoted, a plain name is folded as the engine folded it when the table was made.
            parts = name.split(".")
            is_plain = all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", part) for part in parts)
            if not is_plain or session.error_of(self._no_rows("1", name)):
                raise error
        self.sql = ".".join(parts)
        self._qualifier = parts[-1]

    def rows(self, *conditions: str) -> str:
        """The FROM and WHERE clauses that give the filtered rows."""
        where = " AND ".join([*self._filters, *conditions])
        return f"FROM {self.sql}\nWHERE {where}" if where else f"FROM {self.sql}"

    def no_rows(self, selected: str) -> str:
        """A query that the engine checks and describes, but need not run."""
        return self._no_rows(selected, self.sql)

    def _no_rows(self, selected: str, table: str) -> str:
        # Filters stay in, as some warehouses refuse a query that names no partition.
        return f"SELECT {selected} FROM {table} WHERE {' AND '.join(['1 = 0', *self._filters])}"

    def column(self, name: str) -> Column:
        # Asking for the one column also finds those that * leaves out, and needs no right to read the others.
        column = self._column(unquoted(name))
        if not (error := self._session.error_of(self.no_rows(column.sql))):
            return column
        # Hive puts the table's name before each column's.
        prefix = f"{unquoted(self._qualifier)}."
        known = [found.removeprefix(prefix) for found, _ in self._session.columns(self.no_rows("*"))]
        if column.name in known:
            raise error
        matches = [found for found in known if found.casefold() == column.name.casefold()]
        if len(matches) != 1:
            hint = did_you_mean(column.name, matches or known) or f" It has {', '.join(known[:20])}."
            raise CheckError(f"table {self.name!r} has no column {quoted(name)}.{hint}")
        return self._column(matches[0])

    def _column(self, name: str) -> Column:
        return Column(name, f"{self._qualifier}.{self._quoting.name(name)}")
