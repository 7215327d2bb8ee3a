"""Table names, column names and filters, made safe for the engine behind a hook."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import TokenError

from airflow_timeliness.delay.errors import CheckError, brief, suggestion
from airflow_timeliness.delay.session import Session

if TYPE_CHECKING:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

# Where Airflow's name for an engine is not sqlglot's.
_SQLGLOT_NAMES = {
    "gcpbigquery": "bigquery",
    "hiveserver2": "hive",
    "impala": "hive",
    "mariadb": "mysql",
    "mssql": "tsql",
    "postgresql": "postgres",
}
_QUOTED = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[[^\]]+\]' + r"|'[^']+'"
_PART = rf"""{_QUOTED}|[^."'`\[][^."`\[]*"""


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[-1] * 2, name[-1]) if re.fullmatch(_QUOTED, name) else name


class Quoting:
    """Writes names for a hook's engine, without asking the engine anything."""

    def __init__(self, hook: DbApiHook) -> None:
        self._hook = hook
        self._dialect = self._known_dialect(getattr(hook, "conn_type", "")) or self._known_dialect(hook.dialect_name)

    @staticmethod
    def _known_dialect(name: str) -> Dialect | None:
        try:
            return Dialect.get_or_raise(_SQLGLOT_NAMES.get(name, name)) if name else None
        except ValueError:
            return None

    def name(self, name: str) -> str:
        """One identifier, exactly as given."""
        if self._dialect:
            return exp.to_identifier(name, quoted=True).sql(self._dialect)
        brackets = self._hook.escape_word_format
        return brackets.format(name.replace(brackets[-1], brackets[-1] * 2))

    def table_parts(self, table: str) -> list[str]:
        """``schema.table``, quoted part by part. A part that holds a dot comes in quotes of any kind."""
        if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", table):
            raise CheckError(f"{brief(table)} is not a table name such as events or schema.events")
        return [self.name(_unquoted(part)) for part in re.findall(_PART, table)]

    def where(self, filters: Iterable[str]) -> list[str]:
        return [bracketed(sql, self._dialect) for sql in filters]


def bracketed(sql: str, dialect: Dialect | None = None) -> str:
    """A filter, in brackets that it cannot leave."""
    try:
        kinds = [token.token_type for token in (dialect or Dialect()).tokenize(sql)]
    except TokenError:
        raise CheckError(f"the filter {brief(sql)} has a quote or comment that is never closed") from None
    if TokenType.SEMICOLON in kinds or kinds[:1] == [TokenType.WHERE]:
        raise CheckError(f"the filter {brief(sql)} must be one condition, with no WHERE and no semicolon")
    depths = [0, *accumulate((kind is TokenType.L_PAREN) - (kind is TokenType.R_PAREN) for kind in kinds)]
    if min(depths) < 0 or depths[-1]:
        raise CheckError(f"the filter {brief(sql)} has a bracket with no partner")
    # A comment at the end must not swallow the bracket.
    return f"({sql}\n)" if re.search("--|#|//", sql) else f"({sql})"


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
        column = self._column(_unquoted(name))
        if not (error := self._session.error_of(self.no_rows(column.sql))):
            return column
        # Hive puts the table's name before each column's.
        prefix = f"{_unquoted(self._qualifier)}."
        known = [found.removeprefix(prefix) for found, _ in self._session.columns(self.no_rows("*"))]
        if column.name in known:
            raise error
        matches = [found for found in known if found.casefold() == column.name.casefold()]
        if len(matches) != 1:
            raise CheckError(f"table {self.name!r} has no column {brief(name)}; {suggestion(name, matches or known)}")
        return self._column(matches[0])

    def _column(self, name: str) -> Column:
        return Column(name, f"{self._qualifier}.{self._quoting.name(name)}")
