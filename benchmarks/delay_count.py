"""What a passing delay count costs next to a hand-written query, and whether the worker's memory grows with the table.

python -m benchmarks.delay_count [speed|memory] [--engines NAME...] [--rows N] [--repeats N]
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from tabulate import tabulate

from tests.support.servers import MariaDB, Postgres

ENGINES = ["postgres", "duckdb", "mariadb"]
NATIVE_TARGET, TEXT_TARGET, MEMORY_TARGET = 1.15, 1.5, 1.1


@dataclass(frozen=True)
class Case:
    title: str
    postgres: tuple[str, str]
    """How the column is made from a timestamp `t`, and how a hand-written query reads it."""
    duckdb: tuple[str, str]
    field_format: str | None = None
    order_by: str | None = "id"
    primary_key: bool = False
    target: float = TEXT_TARGET


TIMESTAMP = ("t", "event_time")
WITH_NULLS = ("CASE WHEN id % 100 <> 0 THEN t END", "event_time")
CASES = [
    Case("timestamp, by id", TIMESTAMP, TIMESTAMP, target=NATIVE_TARGET),
    Case("timestamp, by time", TIMESTAMP, TIMESTAMP, order_by=None, target=NATIVE_TARGET),
    Case("timestamp, by primary key", TIMESTAMP, TIMESTAMP, primary_key=True, target=NATIVE_TARGET),
    Case("timestamp, 1 % NULL", WITH_NULLS, WITH_NULLS, target=NATIVE_TARGET),
    Case(
        "text, yyyy-MM-dd HH:mm:ss",
        ("CAST(t AS TEXT)", "CAST(event_time AS TIMESTAMP)"),
        ("CAST(t AS TEXT)", "CAST(event_time AS TIMESTAMP)"),
        "yyyy-MM-dd HH:mm:ss",
    ),
    Case(
        "text, dd/MM/yyyy HH:mm:ss",
        ("to_char(t, 'DD/MM/YYYY HH24:MI:SS')", "to_timestamp(event_time, 'DD/MM/YYYY HH24:MI:SS')"),
        ("strftime(t, '%d/%m/%Y %H:%M:%S')", "strptime(event_time, '%d/%m/%Y %H:%M:%S')"),
        "dd/MM/yyyy HH:mm:ss",
    ),
    Case(
        "text, ISO 8601 with offset",
        ("""to_char(t, 'YYYY-MM-DD"T"HH24:MI:SS.MS+01:00')""", "CAST(event_time AS TIMESTAMPTZ)"),
        ("strftime(t, '%Y-%m-%dT%H:%M:%S.%g+01:00')", "CAST(event_time AS TIMESTAMPTZ)"),
    ),
]


def register(conn_id, **connection):
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(connection)


def register_server(conn_id, conn_type, server):
    address = {"host": server.host, "port": server.port, "login": server.user}
    register(conn_id, conn_type=conn_type, schema=server.create_database(), **address)


def hook(conn_id):
    from airflow.providers.common.sql.operators.sql import BaseSQLOperator

    return BaseSQLOperator.get_hook(conn_id)


def execute(conn_id, *statements):
    with closing(hook(conn_id).get_conn()) as connection:
        if conn_id == "postgres":
            connection.autocommit = True
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        rows = cursor.fetchall() if cursor.description else None
        connection.commit()
        return rows


def fill(conn_id, rows, column, primary_key=False):
    """Make `events`, with about a row a second, unevenly spaced."""
    second = "id + id * id % 7 - 3 * (id % 2)"
    if conn_id == "mariadb":
        times = f"SELECT id, TIMESTAMP '2026-01-01 00:00:00' + INTERVAL {second} SECOND AS t"
        times += f" FROM (SELECT CAST(seq AS SIGNED) AS id FROM seq_1_to_{rows}) ids"
    else:
        times = f"SELECT id, TIMESTAMP '2026-01-01' + ({second}) * INTERVAL '1 second' AS t"
        times += f" FROM generate_series(1, CAST({rows} AS BIGINT)) ids(id)"
    execute(
        conn_id,
        "DROP TABLE IF EXISTS events",
        f"CREATE TABLE events AS SELECT id, {column} AS event_time FROM ({times}) times",
        *(["ALTER TABLE events ADD PRIMARY KEY (id)"] if primary_key else []),
        *(["VACUUM ANALYZE events", "CHECKPOINT"] if conn_id == "postgres" else []),
    )


def run_ours(conn_id, rows, order_by, field_format, stream=False):
    from airflow_timeliness.delay.run import run_check
    from airflow_timeliness.delay.spec.document import Spec

    rule = {
        "assertion": f"delay_count(event_time, order_by={order_by or 'event_time'})",
        "delay": {"maxInterval": "10 minutes", "fieldFormat": field_format},
    }
    [check] = Spec([rule]).checks("events")
    result = run_check(check, hook(conn_id), stream=stream)
    assert (result.status, result.totals.rows, result.method.startswith("inside")) == ("pass", rows, not stream)


def bare_query(conn_id, case):
    parsed = getattr(case, conn_id)[1]
    where = " WHERE event_time IS NOT NULL" if case.postgres is WITH_NULLS else ""
    # Without the OFFSET, PostgreSQL parses each text twice, which would flatter us.
    fence = " OFFSET 0" if conn_id == "postgres" and parsed != "event_time" else ""
    return (
        f"SELECT COUNT(*) FROM (SELECT t - LAG(t) OVER (ORDER BY {case.order_by or 't'}) AS gap"
        f" FROM (SELECT id, {parsed} AS t FROM events{where}{fence}) times) gaps WHERE gap > INTERVAL '10 minutes'"
    )


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def speed(engines, rows, repeats):
    """Both sides open their own connection, and take turns so that other load falls on both."""
    for conn_id in [engine for engine in engines if engine != "mariadb"]:
        for case in CASES:
            fill(conn_id, rows, getattr(case, conn_id)[0], case.primary_key)
            turns = [
                (
                    seconds_of(execute, conn_id, bare_query(conn_id, case)),
                    seconds_of(run_ours, conn_id, rows, case.order_by, case.field_format),
                )
                for _ in range(1 + repeats * (4 if conn_id == "duckdb" else 1))
            ][1:]
            bare, ours = (statistics.median(side) for side in zip(*turns, strict=True))
            ratio = statistics.median(ours / bare for bare, ours in turns)
            yield conn_id, case.title, f"{bare:.2f} s", f"{ours:.2f} s", ratio, case.target


def peak_megabytes(*arguments):
    run_ours(*arguments)
    # Not ru_maxrss, which starts from the parent's.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def memory(engines, rows):
    """The peak of a fresh process for each count."""
    paths = [
        ("in the database", "t", "id", False),
        ("streamed", "t", "id", True),
        ("streamed, sorting text", "CAST(t AS CHAR(19))", None, True),
    ]
    for engine in engines:
        conn_id = "duckdb_capped" if engine == "duckdb" else engine
        for title, column, order_by, stream in paths:
            peaks = []
            for size in (rows // 10, rows):
                fill(engine, size, column)
                with ProcessPoolExecutor(1, get_context("spawn")) as worker:
                    peaks.append(worker.submit(peak_megabytes, conn_id, size, order_by, None, stream).result())
            yield conn_id, title, *(f"{peak:.0f} MB" for peak in peaks), peaks[1] / peaks[0], MEMORY_TARGET


def show(results, headers):
    """Print a table, and say whether every row met its target."""
    rows = []
    for row in results:
        print(f"{row[0]}, {row[1]}: {row[2]}, {row[3]}", file=sys.stderr, flush=True)
        rows.append((*row, "" if row[-2] <= row[-1] else "MISSED"))
    print(tabulate(rows, ["engine", *headers, "ratio", "target", ""], floatfmt=".2f"), end="\n\n", flush=True)
    return not any(row[-1] for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["speed", "memory"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        os.environ |= {"AIRFLOW_HOME": folder, "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
        if "postgres" in options.engines:
            register_server("postgres", "postgres", servers.enter_context(Postgres()))
        if "mariadb" in options.engines and options.part != "speed":
            register_server("mariadb", "mysql", servers.enter_context(MariaDB()))
        register("duckdb", conn_type="duckdb", host=f"{folder}/events.duckdb")
        # DuckDB runs inside the worker, and by default takes what memory it likes.
        register("duckdb_capped", conn_type="duckdb", host=f"{folder}/events.duckdb", extra={"memory_limit": "32MB"})
        if options.part != "memory":
            met &= show(speed(options.engines, options.rows, options.repeats), ["column", "bare query", "check"])
        if options.part != "speed":
            sizes = [f"{options.rows // 10:,} rows", f"{options.rows:,} rows"]
            met &= show(memory(options.engines, options.rows), ["path", *sizes])
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
