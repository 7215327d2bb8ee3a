"""What a passing delay count costs next to a hand-written query, and whether the worker's memory grows with the table.

python -m benchmarks.delay_count [speed|memory] [--engines NAME...] [--only WORD] [--rows N] [--repeats N]
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path

from tabulate import tabulate

from tests.delay.servers.trino import TrinoServer
from tests.support.servers import MariaDB, Postgres

NATIVE_TARGET, CALENDAR_TARGET, TEXT_TARGET, MEMORY_TARGET = 1.15, 1.3, 1.8, 1.1


@dataclass(frozen=True)
class Engine:
    ids: str
    """A query for the numbers from 1 to {rows}, as `id`."""
    time: str
    """The time that is {second} seconds into 2026."""
    is_gap: str = "t - previous > INTERVAL '10 minutes'"
    lag: str = "LAG(t) OVER ({})"
    table_options: str = ""
    turns: int = 1
    """More where a query is quick."""
    warm_up: int = 1
    """Turns that do not count. More where the engine compiles what it runs often."""


_SERIES = "SELECT id FROM generate_series(1, CAST({rows} AS BIGINT)) ids(id)"
_ADDED = "TIMESTAMP '2026-01-01' + ({second}) * INTERVAL '1 second'"
ENGINES = {
    "postgres": Engine(_SERIES, _ADDED),
    "duckdb": Engine(_SERIES, _ADDED, turns=4),
    "mariadb": Engine(
        "SELECT CAST(seq AS SIGNED) AS id FROM seq_1_to_{rows}",
        "TIMESTAMP '2026-01-01 00:00:00' + INTERVAL {second} SECOND",
    ),
    "clickhouse": Engine(
        "SELECT toInt64(number + 1) AS id FROM numbers({rows})",
        "toDateTime64(1767225600 + {second}, 6, 'UTC')",
        "dateDiff('microsecond', previous, t) > 600000000",
        "lagInFrame(toNullable(t)) OVER ({} ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
        "ENGINE = MergeTree ORDER BY tuple()",
        turns=3,
    ),
    "trino": Engine(
        "SELECT high * 1000 + low AS id"
        " FROM UNNEST(sequence(0, {rows} / 1000 - 1)) a(high), UNNEST(sequence(1, 1000)) b(low)",
        "date_add('second', {second}, TIMESTAMP '2026-01-01 00:00:00.000000')",
        "t - previous > INTERVAL '10' MINUTE",
        warm_up=4,
    ),
}
UNEVEN = "id + id * id % 7 - 3 * (id % 2)"
NINE_TO_FIVE = "(id - id % 28800) * 3 + 32400 + id % 28800"


@dataclass(frozen=True)
class Case:
    title: str
    target: float
    column: str | dict[str, tuple[str, str]] = "t"
    """How the column is made from a timestamp `t`. For text, by engine, and with how a hand-written query reads it."""
    rule: dict = field(default_factory=dict)
    order_by: str = "id"
    second: str = UNEVEN
    where: str = ""
    """Of the hand-written query."""
    only_on: str = ""

    def runs_on(self, name):
        return (
            name != "mariadb" and self.only_on in ("", name) and (isinstance(self.column, str) or name in self.column)
        )


def cases(rows):
    # The window holds all but the first and the last few rows.
    start, end = (time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1767225600 + second)) for second in (60, rows - 60))
    window = {"window": [start, end]}
    in_window = f"event_time >= TIMESTAMP '{start}' AND event_time < TIMESTAMP '{end}'"
    hours = {"during": "mon-fri 11:00-17:00", "holidays": "AT", "timezone": "Europe/Vienna"}
    as_text = ("CAST(t AS TEXT)", "CAST(event_time AS TIMESTAMP)")
    day_first = {
        "postgres": ("to_char(t, 'DD/MM/YYYY HH24:MI:SS')", "to_timestamp(event_time, 'DD/MM/YYYY HH24:MI:SS')"),
        "duckdb": ("strftime(t, '%d/%m/%Y %H:%M:%S')", "strptime(event_time, '%d/%m/%Y %H:%M:%S')"),
    }
    with_offset = {
        "postgres": ("""to_char(t, 'YYYY-MM-DD"T"HH24:MI:SS.MS+01:00')""", "CAST(event_time AS TIMESTAMPTZ)"),
        "duckdb": ("strftime(t, '%Y-%m-%dT%H:%M:%S.%g+01:00')", "CAST(event_time AS TIMESTAMPTZ)"),
    }
    return [
        Case("timestamp, by id", NATIVE_TARGET),
        Case("timestamp, by time", NATIVE_TARGET, order_by="event_time"),
        Case("timestamp, by primary key", NATIVE_TARGET, only_on="postgres"),
        Case(
            "timestamp, 1 % NULL", NATIVE_TARGET, "CASE WHEN id % 100 <> 0 THEN t END", where="event_time IS NOT NULL"
        ),
        Case("window", CALENDAR_TARGET, rule=window, where=in_window),
        Case("window, 100 partitions", CALENDAR_TARGET, rule=window | {"partitionBy": "device"}, where=in_window),
        Case("hours, holidays and a zone", CALENDAR_TARGET, rule=hours, second=NINE_TO_FIVE),
        Case("text, yyyy-MM-dd HH:mm:ss", TEXT_TARGET, dict.fromkeys(day_first, as_text)),
        Case("text, dd/MM/yyyy HH:mm:ss", TEXT_TARGET, day_first, {"fieldFormat": "dd/MM/yyyy HH:mm:ss"}),
        Case("text, ISO 8601 with offset", TEXT_TARGET, with_offset),
    ]


def register(conn_id, **connection):
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(connection)


def start(name, folder, servers):
    """Start an engine, and register a connection of its name."""
    if name == "duckdb":
        register(name, conn_type=name, host=f"{folder}/events.duckdb")
    elif name == "clickhouse":
        register(name, conn_type=name, extra={"client_kwargs": {"interface": "chdb", "path": f"{folder}/clickhouse"}})
        servers.callback(hook(name).get_conn().close)  # The engine stops with its last connection.
    else:
        server = servers.enter_context({"postgres": Postgres, "mariadb": MariaDB, "trino": TrinoServer}[name]())
        if name == "trino":
            details = {"login": "bench", "schema": "default", "extra": {"catalog": "memory", "timezone": "UTC"}}
        else:
            details = {"login": server.user, "schema": server.create_database()}
        register(name, conn_type=name.replace("mariadb", "mysql"), host=server.host, port=server.port, **details)


def hook(conn_id):
    from airflow_timeliness.sql.hooks import sql_hook

    return sql_hook(conn_id)


def execute(name, *statements):
    with closing(hook(name).get_conn()) as connection:
        if name == "postgres":
            connection.autocommit = True
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
            if cursor.description:
                cursor.fetchall()
        connection.commit()


def fill(name, rows, case):
    engine, column = ENGINES[name], case.column if isinstance(case.column, str) else case.column[name][0]
    times = f"SELECT id, {engine.time.format(second=case.second)} AS t FROM ({engine.ids.format(rows=rows)}) ids"
    execute(
        name,
        "DROP TABLE IF EXISTS events",
        f"CREATE TABLE events {engine.table_options}"
        f" AS SELECT id, id % 100 AS device, {column} AS event_time FROM ({times}) times",
        *(["ALTER TABLE events ADD PRIMARY KEY (id)"] if "primary key" in case.title else []),
        *(["VACUUM ANALYZE events", "CHECKPOINT"] if name == "postgres" else []),
    )


def run_ours(name, rows, case, stream=False):
    from airflow_timeliness.delay.run import run_check
    from airflow_timeliness.delay.spec.document import Spec

    rule = dict(case.rule)
    delay = {"maxInterval": "10 minutes", "fieldFormat": rule.pop("fieldFormat", None)}
    assertion = f"delay_count(event_time, order_by={case.order_by})"
    [check] = Spec([rule | {"assertion": assertion, "delay": delay}]).checks("events")
    result = run_check(check, hook(name), stream=stream)
    assert (result.status, result.method.startswith("inside")) == ("pass", not stream)
    assert result.totals.rows > rows - 200


def bare_query(name, case):
    engine, parsed = ENGINES[name], "event_time" if isinstance(case.column, str) else case.column[name][1]
    where = f" WHERE {case.where}" if case.where else ""
    # Without the OFFSET, PostgreSQL parses each text twice, which would flatter us.
    fence = " OFFSET 0" if name == "postgres" and parsed != "event_time" else ""
    partition = "PARTITION BY device " if "partitionBy" in case.rule else ""
    lag = engine.lag.format(f"{partition}ORDER BY {case.order_by.replace('event_time', 't')}")
    columns = f"id, {'device, ' if partition else ''}{parsed} AS t"
    return (
        f"SELECT COUNT(*) FROM (SELECT t, {lag} AS previous"
        f" FROM (SELECT {columns} FROM events{where}{fence}) times) steps WHERE {engine.is_gap}"
    )


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def speed(options):
    """Both sides open their own connection, and take turns so that other load falls on both."""
    for name in options.engines:
        engine = ENGINES[name]
        for case in [
            case for case in cases(options.rows) if case.runs_on(name) and re.search(options.only, case.title)
        ]:
            fill(name, options.rows, case)
            turns = [
                (seconds_of(execute, name, bare_query(name, case)), seconds_of(run_ours, name, options.rows, case))
                for _ in range(engine.warm_up + options.repeats * engine.turns)
            ][engine.warm_up :]
            bare, ours = (statistics.median(side) for side in zip(*turns, strict=True))
            ratio = statistics.median(ours / bare for bare, ours in turns)
            yield name, case.title, f"{bare:.2f} s", f"{ours:.2f} s", ratio, case.target


def peak_megabytes(*arguments):
    run_ours(*arguments)
    # Not ru_maxrss, which starts from the parent's.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_thousands_of_objects(*arguments):
    """For an engine inside the worker, whose own memory is no measure of ours."""
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            seen.append(sys.getallocatedblocks())

    threading.Thread(target=watch).start()
    try:
        run_ours(*arguments)
    finally:
        done.set()
    return max(seen) / 1000


def memory(options):
    """The peak of a fresh process for each count."""
    paths = [
        (Case("in the database", MEMORY_TARGET), False),
        (Case("streamed", MEMORY_TARGET), True),
        (Case("streamed, sorting text", MEMORY_TARGET, "CAST(t AS CHAR(19))", order_by="event_time"), True),
    ]
    for name in [name for name in options.engines if name in ("postgres", "mariadb", "duckdb")]:
        measure, unit = (peak_thousands_of_objects, "thousand objects") if name == "duckdb" else (peak_megabytes, "MB")
        for case, stream in [path for path in paths if re.search(options.only, path[0].title)]:
            peaks = []
            for size in (options.rows // 10, options.rows):
                fill(name, size, case)
                with ProcessPoolExecutor(1, get_context("spawn")) as worker:
                    peaks.append(worker.submit(measure, name, size, case, stream).result())
            yield name, case.title, *(f"{peak:.0f} {unit}" for peak in peaks), peaks[1] / peaks[0], case.target


def show(results, headers):
    """Print a table, and say whether every row met its target."""
    rows = []
    for row in results:
        print(f"{row[0]}, {row[1]}: {row[2]}, {row[3]}, {row[4]:.2f}", file=sys.stderr, flush=True)
        rows.append((*row, "" if row[-2] <= row[-1] else "MISSED"))
    print(tabulate(rows, ["engine", *headers, "ratio", "target", ""], floatfmt=".2f"), end="\n\n", flush=True)
    return not any(row[-1] for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["speed", "memory"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["postgres", "duckdb", "mariadb"])
    parser.add_argument("--only", default="", help="the cases whose title matches this regular expression")
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        os.environ |= {"AIRFLOW_HOME": folder, "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
        for name in options.engines:
            start(name, folder, servers)
        if options.part != "memory":
            met &= show(speed(options), ["column", "bare query", "check"])
        if options.part != "speed":
            met &= show(memory(options), ["path", f"{options.rows // 10:,} rows", f"{options.rows:,} rows"])
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
