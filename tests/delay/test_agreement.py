"""On random tables, each engine, the streaming path and a plain loop give the same answer."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from airflow_timeliness.delay.dialects import base
from airflow_timeliness.delay.formats.readers import parse_format
from airflow_timeliness.delay.run import run_check
from airflow_timeliness.sql import session
from airflow_timeliness.sql.errors import CheckError
from tests.delay.counting import keyword_check
from tests.delay.engines import SESSION_ZONE, PlainHook

LIMIT = timedelta(minutes=10)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICRO, MILLI, SECOND = timedelta(microseconds=1), timedelta(milliseconds=1), timedelta(seconds=1)
# Shortly before the session's clocks go forward, before they go back, and before a leap day.
STARTS = [datetime(*start, tzinfo=UTC) for start in [(2026, 3, 29, 0), (2026, 10, 25, 0), (2028, 2, 28, 22)]]
BERLIN = ZoneInfo(SESSION_ZONE)
ZONES = [UTC, BERLIN, timezone(timedelta(hours=5, minutes=45)), timezone(-timedelta(hours=9, minutes=30))]


def any_iso(time, chance):
    time = time.astimezone(chance.choice(ZONES))
    return time.isoformat().replace("+00:00", chance.choice(["Z", "+00", "+0000"]))


# The column's type, its format, its resolution, whether engines read it themselves, and how a time is stored.
STORAGE = {
    "timestamp": ("local", None, MICRO, True, lambda t, _: t.replace(tzinfo=None)),
    "instant": ("instant", None, MICRO, True, lambda t, chance: t.astimezone(chance.choice(ZONES))),
    "any ISO": ("text", None, MICRO, True, any_iso),
    "ISO millis": ("text", None, MILLI, True, lambda t, _: t.astimezone(BERLIN).isoformat(timespec="milliseconds")),
    "ISO micros": ("text", None, MICRO, True, lambda t, _: f"{t:%Y-%m-%d %H:%M:%S.%f}"),
    "day first": ("text", "dd/MM/yyyy HH:mm:ss", SECOND, True, lambda t, _: f"{t:%d/%m/%Y %H:%M:%S}"),
    "packed": ("text", "yyMMddHHmmssZ", SECOND, True, lambda t, c: f"{t.astimezone(c.choice(ZONES)):%y%m%d%H%M%S%z}"),
    "month name": ("text", "MMM dd yyyy hh:mm:ss a", SECOND, False, lambda t, _: f"{t:%b %d %Y %I:%M:%S %p}"),
    "epoch millis": ("integer", "epoch_millis", MILLI, True, lambda t, _: (t - EPOCH) // MILLI),
    "epoch float": ("float", "epoch_seconds", MICRO, True, lambda t, _: t.timestamp()),
}


def random_rows(chance, resolution):
    """Rows of (group, id, time), with steps that crowd around the limit."""
    steps = [LIMIT - resolution, LIMIT, LIMIT + resolution, timedelta(0), -2 * LIMIT, LIMIT / 2, 7 * LIMIT]
    groups, null_share = chance.choice([["a"], ["a", "b", None]]), chance.choice([0, 0.15])
    clocks = dict.fromkeys(groups, chance.choice(STARTS) + chance.randrange(1000) * resolution)
    rows, number = [], 0
    for _ in range(chance.randrange(20, 60)):
        group = chance.choice(groups)
        clocks[group] += chance.choice(steps)
        number += chance.random() < 0.7
        rows.append((group, number, None if chance.random() < null_share else clocks[group]))
    chance.shuffle(rows)
    return rows


def gaps_by_loop(rows, order_by, partition_by):
    series = defaultdict(list)
    for group, number, time in rows:
        if time is not None:
            series[group if partition_by else None].append((number if order_by == "id" else 0, time))
    steps = [after[1] - before[1] for each in series.values() for before, after in pairwise(sorted(each))]
    return sorted((step.total_seconds() for step in steps if step > LIMIT), reverse=True)


@pytest.mark.parametrize("storage", STORAGE)
def test_every_way_of_counting_agrees(database, storage, monkeypatch):
    kind, field_format, resolution, inside, store = STORAGE[storage]
    for seed in range(database.seeds):
        chance = random.Random(f"{storage} {seed}")
        # Small enough for a chunk to end anywhere, for sorting to spill, and for a sample to mislead.
        monkeypatch.setattr(session, "CHUNK_ROWS", chance.choice([2, 7, 100]))
        monkeypatch.setattr(base, "SAMPLE_ROWS", chance.choice([1, 100]))
        rows = random_rows(chance, resolution)
        stored = [(group, number, time and store(time, chance)) for group, number, time in rows]
        table = database.table({"device": "text", "id": "integer", "t": kind}, stored)
        order = {"order_by": chance.choice([None, "id", "t, id"]), "partition_by": chance.choice([None, "device"])}
        expected = gaps_by_loop(rows, **order)

        check = keyword_check(table, field_format=field_format, **order)
        hooks = [(database.hook(), False), (database.hook(), True)]
        if database.name in ("sqlite", "duckdb", "postgres"):
            hooks.append((PlainHook(database.hook().get_conn), False))
        results = [run_check(check, hook, stream=stream) for hook, stream in hooks]

        assert results[0].method.startswith("inside") == inside
        for result in [result.as_json() for result in results]:
            assert (result["count"], result["rows"]) == (len(expected), len(rows)), seed
            assert result["null_times"] == sum(time is None for *_, time in rows), seed
            assert [gap["seconds"] for gap in result["largest_gaps"]] == expected[:10], seed


@pytest.mark.parametrize(
    ("field_format", "good"),
    [
        (None, "2024-02-29 23:50:50"),
        (None, "2024-02-29T23:50:50.500+01:00"),
        (None, "2024-02-29T23:50:50.500000"),
        ("yyyy-MM-dd'T'HH:mm:ssXXX", "2024-02-29T23:50:50Z"),
        ("dd/MM/yyyy HH:mm:ss", "29/02/2024 23:50:50"),
        ("dd/MM/yyyy HH:mm:ss.SSS", "29/02/2024 23:50:50.500"),
    ],
)
def test_no_engine_reads_a_damaged_time_differently_from_python(database, field_format, good, monkeypatch):
    chance = random.Random(good)
    monkeypatch.setattr(base.TextDialect, "sample", lambda *_: [good])
    damaged = [
        good[:place] + chance.choice(["", *"0134569 :-.+TtZ٣"]) + good[place + chance.choice([0, 1, 1, 1]) :]
        for place in chance.choices(range(len(good) + 1), k=4 if database.seeds < 6 else 30)
    ]
    rows = [(number, text) for number, bad in enumerate(damaged) for text in (good, bad)]
    table = database.table({"pair": "integer", "t": "text"}, rows)
    read = parse_format(field_format).read
    for number, text in enumerate(damaged):
        check = keyword_check(table, field_format=field_format, filter=f"pair = {number}", max_interval="1 us")
        try:
            difference = abs(read(text).micros - read(good).micros)
        except ValueError:
            with pytest.raises(CheckError, match="do not fit"):
                run_check(check, database.hook())
        else:
            gaps = run_check(check, database.hook()).largest_gaps
            assert [gap.micros for gap in gaps] == ([difference] if difference > 1 else []), text
