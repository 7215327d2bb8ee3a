import sqlite3
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from airflow.providers.sqlite.hooks.sqlite import SqliteHook

from airflow_timeliness.delay.formats.readers import parse_format
from airflow_timeliness.profiling.table import TimeColumn, profile_table
from airflow_timeliness.sql.errors import CheckError
from airflow_timeliness.sql.session import Session
from airflow_timeliness.sql.table import Table


@pytest.fixture
def newest(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SQLITE_DEFAULT", f'{{"conn_type": "sqlite", "host": "{tmp_path / "w.db"}"}}')

    def find(values, field_format=None, zone="UTC"):
        with closing(sqlite3.connect(tmp_path / "w.db", isolation_level=None)) as database:
            database.execute("CREATE TABLE events (at)")
            database.executemany("INSERT INTO events VALUES (?)", [[value] for value in values])
        with closing(Session(SqliteHook())) as session:
            times = TimeColumn("at", parse_format(field_format), ZoneInfo(zone))
            return profile_table(session, Table(session, "events"), times).newest

    return find


@pytest.mark.parametrize(
    ("values", "field_format", "zone", "expected"),
    [
        (["31/12/2025", "02/01/2026", None], "dd/MM/yyyy", "UTC", "2026-01-02T00:00Z"),
        ([31122025, 2012026], "ddMMyyyy", "UTC", "2026-01-02T00:00Z"),
        (["2026-01-06T00:30+14:00", "2026-01-04T23:30-12:00", ""], None, "Asia/Tokyo", "2026-01-05T11:30Z"),
        (["2026-01-05T05:00", "2026-01-05 06:00", "2020-01-01"], None, "Europe/Vienna", "2026-01-05T05:00Z"),
        ([1767591000, 999999999], "epoch_seconds", "Europe/Vienna", "2026-01-05T05:30Z"),
        (["1767591000", "999999999"], "epoch_seconds", "UTC", "2026-01-05T05:30Z"),
        (["9999-12-31 23:59:59"], None, "America/New_York", "9999-01-01T05:00Z"),
    ],
)
def test_values_are_compared_as_times(newest, values, field_format, zone, expected):
    assert newest(values, field_format, zone) == datetime.fromisoformat(expected)


def test_numbers_without_a_format_stay_numbers(newest):
    assert newest([2**62 + 1, 7]) == 2**62 + 1


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        (["31/12/2025", "02/01/2026"], "31/12/2025.*field format"),
        (["2025-12-31", "02/01/2026"], "02/01/2026.*field format"),
        ([None, ""], "NULL or empty in every row"),
    ],
)
def test_values_that_are_no_times_are_named(newest, values, problem):
    with pytest.raises(CheckError, match=problem):
        newest(values)
