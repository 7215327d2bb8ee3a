"""With windows, hours and zones, on random tables, each engine and the streaming path agree with a plain walk."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_timeliness.delay.run import run_check
from tests.delay import reference
from tests.delay.counting import NOW, keyword_check
from tests.delay.engines import PlainHook, translated

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
# Each is a change of that zone's clocks, where it has any.
SCENES = [
    ("Europe/Vienna", "2026-03-29T01:00Z"),
    ("Europe/Vienna", "2026-10-25T01:00Z"),
    ("America/New_York", "2026-11-01T06:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("Asia/Kathmandu", "2026-12-25T00:00Z"),
    (None, "2028-02-29T00:00Z"),
]
HOURS = {
    None: lambda t: True,
    "mon-fri": lambda t: t.weekday() < 5,
    "mon-fri 09:00-17:00": lambda t: t.weekday() < 5 and 9 <= t.hour < 17,
    "fri-sat 22:00-06:00": lambda t: (t.weekday() in (4, 5) and t.hour >= 22) or (t.weekday() in (5, 6) and t.hour < 6),
}
LIMITS = {"20 minutes": 20 * MINUTE, "90 minutes": 90 * MINUTE, "24 hours": DAY, "1 day": DAY}
# The column's type, its format, whether its times have a zone, and how a time in the check's zone is stored.
STORAGE = {
    "timestamp": ("local", None, False, lambda t: t.replace(tzinfo=None)),
    "instant": ("instant", None, True, lambda t: t),
    "date": ("date", None, False, lambda t: t.date()),
    "epoch": ("integer", "epoch_millis", True, lambda t: int(t.timestamp()) * 1000),
    "epoch float": ("float", "epoch_seconds", True, lambda t: t.timestamp()),
    "ISO with offset": ("text", None, True, lambda t: t.isoformat()),
    "day first": ("text", "dd/MM/yyyy HH:mm", False, lambda t: f"{t:%d/%m/%Y %H:%M}"),
    "digits": ("integer", "yyyyMMddHHmm", False, lambda t: int(f"{t:%Y%m%d%H%M}")),
}


def random_case(chance, database, storage):
    """A check on a new table, with the number of rows and the gaps that it must find."""
    kind, field_format, has_zone, store = STORAGE[storage]
    zone, middle = chance.choice(SCENES)
    middle, interval = (
        datetime.fromisoformat(middle),
        chance.choice(list(LIMITS)[2:] if kind == "date" else list(LIMITS)),
    )
    limit = LIMITS[interval]
    during = chance.choice(list(HOURS)[:2] if interval == "1 day" else list(HOURS))
    holidays = chance.choice([[], [middle.date() + chance.randrange(-3, 4) * DAY for _ in range(2)]])
    calendar = reference.Calendar(
        zone or "UTC", lambda t: HOURS[during](t) and t.date() not in holidays, counts_days=interval == "1 day"
    )

    rows, stored = [], []
    steps = [limit, limit, limit + MINUTE, limit - MINUTE, limit / 2, limit + HOUR, abs(limit - HOUR), 3 * DAY]
    for device in chance.choice([["a"], ["a", "b", None]]):
        # Outwards from the change of the clocks, so that rows crowd around it.
        times = [middle + chance.randrange(-70, 70) * MINUTE]
        for _ in range(chance.randrange(1, 9)):
            times = [times[0] - chance.choice(steps), *times, times[-1] + chance.choice(steps)]
        for number, time in enumerate(times):
            local = time.astimezone(ZoneInfo(calendar.zone))
            wall = local.replace(tzinfo=None, fold=0, **({"hour": 0, "minute": 0} if kind == "date" else {}))
            rows.append((device, number, time if has_zone else wall))
            stored.append((device, number, store(local)))
    chance.shuffle(stored)
    table = database.table({"device": "text", "id": "integer", "t": kind}, stored)

    window = chance.choice([None, *[sorted(middle + n * limit / 4 for n in chance.sample(range(-60, 60), 2))] * 2])
    window = window and [time.replace(second=0) for time in window]
    by_device = chance.random() < 0.5
    by_id = chance.random() < 0.5 and (by_device or len({row[0] for row in rows}) == 1)
    check = keyword_check(
        table,
        max_interval=interval,
        field_format=field_format,
        order_by="id" if by_id else None,
        partition_by="device" if by_device else None,
        window=window,
        during=during,
        holidays=holidays,
        timezone=zone,
    )
    return check, reference.gaps(rows, limit, calendar, window, by_id, by_device)


def assert_agrees(result, expected, seed):
    rows, gaps = expected
    found = result.as_json()
    assert (found["rows"], found["count"]) == (rows, len(gaps)), seed
    assert [gap["seconds"] for gap in found["largest_gaps"]] == gaps[:10], seed


@pytest.mark.parametrize("storage", STORAGE)
def test_every_way_of_counting_agrees(database, storage):
    if storage == "timestamp" and not database.has_local_times:
        pytest.skip("Every timestamp of this engine is an instant")
    for seed in range(database.seeds):
        check, expected = random_case(random.Random(f"{database.name} {storage} {seed}"), database, storage)
        inside = run_check(check, database.hook(), now=NOW)
        assert inside.method.startswith("inside")
        assert_agrees(inside, expected, seed)
        assert_agrees(run_check(check, database.hook(), now=NOW, stream=True), expected, seed)
        if database.name in ("sqlite", "postgres"):
            assert_agrees(run_check(check, PlainHook(database.hook().get_conn), now=NOW), expected, seed)


@pytest.mark.parametrize("storage", list(STORAGE)[:5])
@pytest.mark.parametrize("name", ["Redshift", "SQL Server", "Oracle"])
def test_the_sql_for_an_engine_that_cannot_run_here_agrees_once_translated(on_duckdb, name, storage):
    for seed in range(3):
        check, expected = random_case(random.Random(f"{name} {storage} {seed}"), on_duckdb, storage)
        result = run_check(check, translated(on_duckdb, name), now=NOW)
        assert result.method == f"inside {name}"
        assert_agrees(result, expected, seed)
