"""Sorts rows by a time that the database could not read, in bounded memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from operator import itemgetter

from airflow_timeliness.sql.session import Row

TimedRow = tuple[int, Row]


def in_time_order(rows: Iterator[TimedRow], most_in_memory: int) -> Iterator[TimedRow]:
    """A stable sort, which moves to a temporary file when there are many rows."""
    first = list(islice(rows, most_in_memory))
    if len(first) < most_in_memory:
        yield from sorted(first, key=itemgetter(0))
        return
    # With no name, SQLite keeps the database in a file that only this process sees and that goes when it is closed.
    with closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE spool (micros INTEGER, row BLOB)")
        spool.executemany("INSERT INTO spool VALUES (?, ?)", ((t, _packed(row)) for t, row in chain(first, rows)))
        for micros, row in spool.execute("SELECT micros, row FROM spool ORDER BY micros, rowid"):
            yield micros, pickle.loads(row)


def _packed(row: Row) -> bytes:
    # A memoryview, which psycopg2 gives for binary columns, cannot be pickled.
    return pickle.dumps(tuple(bytes(value) if isinstance(value, memoryview) else value for value in row))
