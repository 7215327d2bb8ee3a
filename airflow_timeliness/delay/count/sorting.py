"""Sorts rows by a time that the database could not read, in bounded memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from airflow_timeliness.delay.micros import Moment
from airflow_timeliness.sql.session import Row


class TimedRow(NamedTuple):
    instant: int
    moment: Moment
    row: Row


def in_time_order(rows: Iterator[TimedRow], most_in_memory: int) -> Iterator[TimedRow]:
    """A stable sort, which moves to a temporary file when there are many rows."""
    first = list(islice(rows, most_in_memory))
    if len(first) < most_in_memory:
        yield from sorted(first, key=itemgetter(0))
        return
    # With no name, SQLite keeps the database in a file that only this process sees and that goes when it is closed.
    with closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE spool (instant INTEGER, micros INTEGER, has_zone INTEGER, row BLOB)")
        packed = ((instant, *moment, _packed(row)) for instant, moment, row in chain(first, rows))
        spool.executemany("INSERT INTO spool VALUES (?, ?, ?, ?)", packed)
        for instant, micros, has_zone, row in spool.execute("SELECT * FROM spool ORDER BY instant, rowid"):
            yield TimedRow(instant, Moment(micros, bool(has_zone)), pickle.loads(row))


def _packed(row: Row) -> bytes:
    # A memoryview, which psycopg2 gives for binary columns, cannot be pickled.
    return pickle.dumps(tuple(bytes(value) if isinstance(value, memoryview) else value for value in row))
