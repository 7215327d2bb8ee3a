"""What a count needs from an engine, and the standard SQL for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum, auto
from typing import Any, ClassVar

from airflow_timeliness.delay.formats.layout import Layout
from airflow_timeliness.delay.formats.readers import Epoch, Number
from airflow_timeliness.sql.session import Session
from airflow_timeliness.sql.table import Column, Table

SAMPLE_ROWS = 1000


class Kind(Enum):
    """What a column holds."""

    INSTANT = auto()
    LOCAL = auto()
    """A date and time without a zone."""
    DATE = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEXT = auto()
    """Text, or anything else whose values have to prove that they are times."""

    @property
    def is_time(self) -> bool:
        return self in (Kind.INSTANT, Kind.LOCAL, Kind.DATE)

    @property
    def is_number(self) -> bool:
        return self in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)


@dataclass(frozen=True)
class Reading:
    """SQL that reads a column as ``moment``: exactly, or as NULL where it cannot vouch for a value."""

    steps: Sequence[Mapping[str, str]]
    """Expressions by alias. The first step sees the table, each other one the step before, and the last gives
    ``moment``."""
    is_timestamp: bool = False
    """Whether ``moment`` is the engine's own timestamp. Otherwise it is microseconds since 1970."""


class Engine:
    """Any database. It can filter and order, and the rest is done by streaming."""

    name = "the database"
    opening: ClassVar[Sequence[str]] = ()
    """Statements that begin a transaction, in which writing is refused where the engine can refuse it."""
    ignores_letter_case = False

    def __init__(self, session: Session) -> None:
        self.session = session

    def kind_of(self, table: Table, column: Column) -> Kind:
        # Type codes are each driver's own, but values are Python's.
        [[value]] = self.session.rows(f"SELECT MAX({column.sql}) {table.rows()}")
        if isinstance(value, datetime):
            return Kind.LOCAL if value.utcoffset() is None else Kind.INSTANT
        if isinstance(value, date):
            return Kind.DATE
        return Kind.DECIMAL if isinstance(value, Number) else Kind.TEXT

    def has_windows(self, table: Table, column: Column) -> bool:
        return not self.session.error_of(table.no_rows(f"DENSE_RANK() OVER (ORDER BY {column.sql})"))


class Dialect(Engine, ABC):
    """An engine whose SQL is tested."""

    ignores_letter_case = True
    kinds: ClassVar[Mapping[Any, Kind]] = {}
    """By the engine's type. Any other is TEXT."""
    text_type = "VARCHAR"
    integer_type = "BIGINT"
    float_type = "DOUBLE"
    is_columnar = False
    """Whether counting a column's NULLs costs next to nothing."""
    fence = ""
    """Ends a subquery whose columns would otherwise be worked out again at each use."""

    @classmethod
    def answers(cls, session: Session) -> bool:
        """Whether the server is this engine, and not another that speaks its protocol."""
        return True

    def has_windows(self, table: Table, column: Column) -> bool:
        return True

    def kind_of(self, table: Table, column: Column) -> Kind:
        return self.kinds.get(self.type_of(table.no_rows(column.sql)), Kind.TEXT)

    def type_of(self, query: str) -> Any:
        return self.session.columns(query)[0][1]

    def sample(self, table: Table, column: Column) -> list[str | None]:
        """The first few values, as text. They only choose the query that is tried first, never its answer."""
        rows = f"FROM {table.sql}" if self.samples_unfiltered(table) else table.rows()
        return [row[0] for row in self.session.rows(f"SELECT {self.text(column.sql)} {rows} LIMIT {SAMPLE_ROWS}")]

    def samples_unfiltered(self, table: Table) -> bool:
        """Finding the filtered rows can take a scan. But a view without its filters may work out all its history."""
        return False

    def is_unique(self, table: Table, columns: Sequence[Column]) -> bool:
        """Whether these columns are known to have no ties, so that an index alone can give the order."""
        return False

    def is_bad_value(self, error: Exception) -> bool:
        """Whether a query stopped at a value that it could not convert."""
        return False

    def text(self, value: str) -> str:
        return f"CAST({value} AS {self.text_type})"

    def integer(self, value: str) -> str:
        return f"CAST({value} AS {self.integer_type})"

    def rounded(self, number: str) -> str:
        return self.integer(f"FLOOR({number} + 0.5)")

    def concat(self, texts: Sequence[str]) -> str:
        return " || ".join(texts)

    def count_if(self, condition: str) -> str:
        return f"COUNT(CASE WHEN {condition} THEN 1 END)"

    @abstractmethod
    def matches(self, text: str, regex: str) -> str:
        """Whether the whole text matches, in this letter case."""

    @abstractmethod
    def micros(self, time: str, kind: Kind) -> str:
        """A date or time of the engine's own, as microseconds since 1970, whatever the session's zone."""

    @abstractmethod
    def wall_micros(self, text: str) -> str:
        """A valid ``yyyy-MM-dd HH:mm:ss``, with or without a T and up to six decimals, as microseconds since 1970."""

    def epoch_micros(self, value: str, kind: Kind, epoch: Epoch) -> str:
        if kind is Kind.TEXT:
            is_number = self.matches(self.text(value), "-?[0-9]{1,18}([.][0-9]{1,9})?")
            micros = self.epoch_micros(f"CAST({self.text(value)} AS DECIMAL(28, 9))", Kind.DECIMAL, epoch)
            return f"CASE WHEN {is_number} THEN {micros} END"
        if kind is Kind.INTEGER:
            micros = f"{self.integer(value)} * {epoch.unit}"
        else:
            wide_type = self.float_type if kind is Kind.FLOAT else "DECIMAL(28, 9)"
            micros = self.rounded(f"CAST({value} AS {wide_type}) * {epoch.unit}")
        return f"CASE WHEN {value} BETWEEN {epoch.lowest} AND {epoch.highest} THEN {micros} END"

    def time_reading(self, column: str, kind: Kind) -> Reading:
        return Reading([{"moment": self.micros(column, kind)}])

    def quick_reading(self, text: str, layout: Layout) -> Reading | None:
        """A cheaper way than regular expressions to read text of one fixed layout, if the engine has one."""
        return None

    def count_read(self, reading: Reading) -> str:
        return "COUNT(moment)"

    def longer_than(self, micros: int, reading: Reading) -> str:
        return f"moment - previous_moment > {micros}"

    def pair(
        self, source: str, partition: Sequence[str], order: Sequence[str], lagged: Sequence[str]
    ) -> dict[str, str]:
        """Named queries, ending in ``tl_paired``: each row with the ``previous_`` value of each lagged column."""
        window = f"ORDER BY {', '.join(order)}"
        if partition:
            window = f"PARTITION BY {', '.join(partition)} {window}"
        lags = ",\n       ".join(f"LAG({name}) OVER ({window}) AS previous_{name}" for name in lagged)
        return {"tl_paired": f"SELECT {source}.*,\n       {lags}\nFROM {source}"}
