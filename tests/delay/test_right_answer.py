"""What a count must give, on every engine, inside the database and streamed."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from airflow_timeliness.delay.run import run_check
from airflow_timeliness.delay.spec.document import Spec
from tests.delay.counting import at, count, refusal
from tests.delay.samples import ASSERTION_FORM, SAMPLE_COLUMNS, SAMPLE_ROWS, TEMPLATE_FORM


def numbered(database, times, kind="local"):
    return database.table({"id": "integer", "t": kind}, list(enumerate(times, 1)))


def test_the_sample_gives_one_and_fails_in_every_form(database):
    table = database.table(SAMPLE_COLUMNS, SAMPLE_ROWS)
    results = [count(database, table, time_field="event_time", order_by="event_id", field_format="yyyy-MM-dd HH:mm:ss")]
    for form in (TEMPLATE_FORM, ASSERTION_FORM):
        results += [run_check(check, database.hook()).as_json() for check in Spec(form).checks(table)]

    gap = {
        "order_value": 3,
        "partition": {},
        "previous_time": "2026-01-01 10:05:00",
        "time": "2026-01-01 10:20:00",
        "start": "2026-01-01T10:05:00",
        "end": "2026-01-01T10:20:00",
        "seconds": 900,
        "length": "15 minutes",
        "edge": None,
    }
    seen = [(r["status"], r["count"], r["rows"], r["null_times"], r["largest_gaps"]) for r in results]
    assert seen == [("fail", 1, 3, 0, [gap])] * 3


def test_both_filters_apply_before_adjacency_and_keep_their_brackets(database):
    rows = [(at(0), "eu", 1), (at(8), "eu", 0), (at(9), "asia", 2), (at(16), "us", 2)]
    table = database.table({"t": "local", "region": "text", "kept": "integer"}, rows)
    rule = {"assertion": "delay_count(t)", "filter": "kept = 1 OR kept = 2", "delay": {"maxInterval": "10 minutes"}}
    dataset = {"tables": [table], "filter": "region = 'eu' OR region LIKE 'u%' -- not Asia"}
    [check] = Spec({"datasets": [dataset], "rules": [rule]}).checks()

    assert count(database, table)["count"] == 0
    for stream in (False, True):
        totals = run_check(check, database.hook(), stream=stream).totals
        assert (totals.count, totals.rows) == (1, 2)


@pytest.mark.parametrize("kind", ["local", "text"])
def test_exactly_the_interval_is_not_counted_and_any_more_is(database, kind):
    times = [at(10 * n, milliseconds=123) for n in range(200)]
    times += [at(2000, milliseconds=124), at(2010, milliseconds=124, microseconds=1)]
    result = count(database, numbered(database, times, kind))
    assert [gap["length"] for gap in result["largest_gaps"]] == [
        "10 minutes 0.001 seconds",
        "10 minutes 0.000001 seconds",
    ]
    assert result["count"] == 2


@pytest.mark.parametrize("rows", [0, 1])
def test_no_rows_and_one_row_have_no_gap(database, rows):
    result = count(database, numbered(database, [at(0)][:rows]), order_by="id")
    assert (result["status"], result["count"], result["rows"]) == ("pass", 0, rows)


def test_time_running_backwards_is_not_counted(database):
    assert count(database, numbered(database, [at(60), at(0), at(5)]), order_by="id")["count"] == 0


@pytest.mark.parametrize("keywords", [{}, {"during": "thu"}])
def test_an_order_that_runs_newest_first_hides_no_gap(database, keywords):
    table = numbered(database, [at(130), at(125), at(5), at(0)])
    assert "from newest to oldest" in refusal(database, table, order_by="id", **keywords)
    assert count(database, table, order_by="id", filter="id < 3", **keywords)["status"] == "pass"


def test_one_partition_that_runs_newest_first_hides_no_gap_and_two_swapped_rows_are_none(database):
    times = {"forward": range(0, 50, 5), "swapped": [20, 0], "backward": [130, 125, 5, 0]}
    rows = [(device, number, at(n)) for device, minutes in times.items() for number, n in enumerate(minutes)]
    table = database.table({"device": "text", "id": "integer", "t": "local"}, rows)
    assert "from newest to oldest" in refusal(database, table, order_by="id", partition_by="device")
    assert count(database, table, order_by="id", partition_by="device", filter="device <> 'backward'")["count"] == 0


@pytest.mark.parametrize(("kind", "order_by"), [("local", "id"), ("text", None)])
def test_rows_that_all_lack_a_time_are_an_error(database, kind, order_by):
    assert "nothing could be checked" in refusal(database, numbered(database, [None, None], kind), order_by=order_by)


@pytest.mark.parametrize(("kind", "order_by"), [("local", "id"), ("local", None), ("text", ["id"]), ("text", "t, id")])
def test_a_null_time_hides_no_gap(database, kind, order_by):
    rows = [(1, at(0)), (2, None), (3, at(15)), (None, None)]
    result = count(database, database.table({"id": "integer", "t": kind}, rows), order_by=order_by)
    assert (result["count"], result["rows"], result["null_times"]) == (1, 4, 2)


@pytest.mark.parametrize("kind", ["local", "text"])
def test_equal_order_values_are_ordered_by_time(database, kind):
    rows = [(1, at(16)), (1, at(0)), (1, at(8)), (2, at(32)), (2, at(24))]
    assert count(database, database.table({"id": "integer", "t": kind}, rows), order_by="id")["count"] == 0


def test_a_null_order_value_is_an_error_that_suggests_a_filter(database):
    table = database.table({"id": "integer", "t": "local"}, [(1, at(0)), (None, at(5))])
    message = refusal(database, table, order_by="id")
    assert "order column 'id' is NULL" in message
    assert count(database, table, order_by="id", filter=message.partition("with the filter ")[2])["rows"] == 1


def test_a_text_time_is_ordered_as_a_time(database):
    table = numbered(database, ["01/02/2026", "31/01/2026", "30/01/2026", "04/02/2026"], "text")
    result = count(database, table, field_format="dd/MM/yyyy", max_interval="1 day")
    assert [(gap["previous_time"], gap["time"]) for gap in result["largest_gaps"]] == [("01/02/2026", "04/02/2026")]


ELEVEN_MINUTES = [
    (None, True, "2026-01-01T10:00:00Z", "2026-01-01T10:11:00Z"),
    (None, True, "2026-01-01T10:00:00.250+01:00", "2026-01-01T11:11:00.250+02:00"),
    (None, True, "2026-01-01 10:00+0530", "2026-01-01 01:41-03"),
    (None, True, "2026-01-01T00:00:00", "2026-01-01T00:11:00.000000999"),
    (None, False, "2026-01-01", "2026-01-01T00:11:00"),
    (None, False, "20260101T100000Z", "2026-01-01t11:11:00,0 +01:00"),
    ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", True, "2026-01-01T10:00:00.100Z", "2026-01-01T09:41:00.100-00:30"),
    ("dd.MM.yy HH:mm Z", True, "28.02.24 23:55 +0000", "29.02.24 01:06 +0100"),
    ("yyyyMMddHHmmssSSS", True, "20261231235500000", "20270101000600000"),
    ("HH:mm", True, "10:00", "10:11"),
    ("M/d/yyyy h:mm a", False, "1/2/2026 11:55 AM", "1/2/2026 12:06 PM"),
    (
        "EEE, dd MMM yyyy HH:mm:ss[.SSS] Z",
        False,
        "Sat, 31 Jan 2026 23:55:00 +0000",
        "Sun, 01 Feb 2026 01:06:00.000 +0100",
    ),
    ("epoch_millis", True, "1767261600000", "1767262260000"),
]


@pytest.mark.parametrize(("field_format", "inside", "first", "second"), ELEVEN_MINUTES)
def test_text_is_read_by_its_format_and_offsets_count(database, field_format, inside, first, second):
    result = count(database, numbered(database, [second, first], "text"), field_format=field_format, inside=inside)
    assert [gap["length"] for gap in result["largest_gaps"]] == ["11 minutes"]


MISFITS = [
    "2026-02-30 10:00:00",
    "2100-02-29 10:00:00",
    "2026-01-01 24:00:00",
    "2026-01-01 10:00:60",
    "2026-01-01  1:00:00",
    "0000-01-01 10:00:00",
    "2026-1-1 10:00:00",
    "2026-01-01 10:00:0;",
    "2026-01-01 10:00:00 and so on",
    "2026-01-01 10:00:00\n",
    "infinity",
    "",
]


@pytest.mark.parametrize("field_format", [None, "yyyy-MM-dd HH:mm:ss"])
def test_text_that_does_not_fit_is_an_error_that_shows_it(database, field_format):
    # The good rows fill the sample, so that each engine's quickest query is the one that meets the bad row.
    table = numbered(database, [at(0)] * 1000 + MISFITS, "text")
    for number, misfit in enumerate(MISFITS, 1001):
        message = refusal(database, table, field_format=field_format, filter=f"id IN (1, {number})")
        assert "column 't' holds values that do not fit" in message
        assert f": {misfit!r};" in message


def test_a_fraction_that_the_pattern_lacks_does_not_fit(database):
    table = numbered(database, [at(0)] * 1000 + ["2026-01-01 10:00:00.5"], "text")
    assert "10:00:00.5'" in refusal(database, table, field_format="yyyy-MM-dd HH:mm:ss")


def test_only_a_few_misfits_are_shown(database):
    table = numbered(database, [f"bad {n}" for n in range(50)], "text")
    with pytest.raises(ValueError, match="ISO 8601") as refused:
        count(database, table)
    assert str(refused.value).count("'bad ") == 5


def test_text_that_a_filter_leaves_out_need_not_fit(database):
    assert count(database, numbered(database, [at(0), "n/a", at(11)], "text"), filter="t <> 'n/a'")["count"] == 1


@pytest.mark.parametrize(
    ("kind", "field_format", "numbers"),
    [
        ("INT", "epoch_seconds", [1767261600, 1767262200, 1767262801]),
        ("integer", "epoch_millis", [1767261600000, 1767262200000, 1767262800001]),
        ("float", "epoch_seconds", [1767261600.1, 1767262200.1, 1767262800.101]),
        ("decimal", "epoch_seconds", [Decimal("1767261600.1"), Decimal("1767262200.1"), Decimal("1767262800.100001")]),
        ("integer", "yyyyMMddHHmm", [202601312355, 202602010005, 202602010016]),
    ],
)
def test_numbers_are_read_by_their_format(database, kind, field_format, numbers):
    result = count(database, numbered(database, numbers, kind), field_format=field_format, order_by="id")
    assert [gap["order_value"] for gap in result["largest_gaps"]] == [3]


def test_numbers_without_a_format_or_with_the_wrong_one_are_an_error(database):
    table = numbered(database, [20260101, 1767261600000], "integer")
    assert "epoch_seconds, epoch_millis or a pattern" in refusal(database, table)
    assert "do not fit epoch_seconds: 1767261600000;" in refusal(database, table, field_format="epoch_seconds")
    assert "do not fit 'yyyyMMdd': 1767261600000;" in refusal(database, table, field_format="yyyyMMdd")


@pytest.mark.parametrize(
    ("field_format", "first", "meant"),
    [("epoch_millis", 1767261600, "epoch_seconds"), ("epoch_micros", 1767261600000, "epoch_millis")],
)
def test_numbers_in_a_larger_unit_than_the_formats_are_an_error_and_no_pass(database, field_format, first, meant):
    table = numbered(database, [first, None, 0, -1, first + 3_600_000], "integer")
    assert f"use {meant}" in refusal(database, table, field_format=field_format)


def test_milliseconds_may_count_from_a_start_of_their_own(database):
    table = numbered(database, [0, 60_000_000, 1767261600], "integer")
    assert count(database, table, field_format="epoch_millis")["count"] == 2
    assert count(database, table, field_format="epoch_millis", filter="id > 3")["rows"] == 0


def test_a_time_of_day_as_a_number_has_lost_its_zeros(database):
    result = count(database, numbered(database, [500, 1600, 0], "integer"), field_format="HHmmss", inside=False)
    assert [gap["length"] for gap in result["largest_gaps"]] == ["11 minutes"]


def test_times_with_a_zone_are_instants(database):
    # In the session's zone the clocks jump forward in the first pair, and back in the second.
    spring = [datetime(2026, 3, 29, 0, 58, tzinfo=UTC), datetime(2026, 3, 29, 1, 3, tzinfo=UTC)]
    autumn = [datetime(2026, 10, 25, 0, 30, tzinfo=UTC), datetime(2026, 10, 25, 1, 25, tzinfo=UTC)]
    assert count(database, numbered(database, spring, "instant"))["count"] == 0
    [gap] = count(database, numbered(database, autumn, "instant"))["largest_gaps"]
    assert (gap["time"], gap["length"]) == ("2026-10-25 01:25:00+00:00", "55 minutes")


def test_a_day_is_24_hours_even_when_the_clocks_change(database):
    times = [datetime(2026, 10, 24, 10, tzinfo=UTC), datetime(2026, 10, 25, 10, 30, tzinfo=UTC)]
    assert count(database, numbered(database, times, "instant"), max_interval="1 day")["count"] == 1


@pytest.mark.parametrize("kind", ["local", "text"])
def test_times_without_a_zone_are_compared_as_written(database, kind):
    times = [datetime.fromisoformat(f"2026-03-29 {time}") for time in ("01:58", "02:05", "03:03")]
    assert [gap["length"] for gap in count(database, numbered(database, times, kind))["largest_gaps"]] == ["58 minutes"]


def test_dates_are_whole_days(database):
    days = [date(2026, 10, 24), date(2026, 10, 25), date(2026, 10, 26), date(2026, 10, 28)]
    result = count(database, numbered(database, days, "date"), max_interval="1 day")
    assert [gap["length"] for gap in result["largest_gaps"]] == ["2 days"]


def test_names_are_quoted(database):
    name = "select" if database.name in ("spark", "bigquery") else 'Sensor "log" `50%`'
    database.table(
        {"order": "integer", "Event Time": "local", "moment": "text"}, [(1, at(0), "a"), (2, at(11), "a")], name
    )
    table = f"{database.schema}.{database.quoted(name)}"
    assert count(database, table, time_field="Event Time", order_by="order", partition_by="moment")["count"] == 1


def test_names_in_another_letter_case_are_found(database):
    table = numbered(database, [at(0), at(11)])
    table = table if database.name in ("mariadb", "clickhouse") else table.upper()  # Their tables are files.
    assert count(database, table, time_field="T", order_by=["ID", "t"])["count"] == 1


@pytest.mark.parametrize("keyword", ["time_field", "order_by", "partition_by"])
def test_an_unknown_column_is_an_error_even_with_no_rows(database, keyword):
    table = database.table({"t": "local", "device": "text"}, [])
    assert "has no column 'devise'. Did you mean 'device'?" in refusal(database, table, **{keyword: "devise"})


def test_partitions_have_their_own_neighbours(database):
    rows = [("a", at(0)), ("b", at(8)), ("a", at(16)), ("c", at(100)), (None, at(200)), (None, at(230))]
    result = count(database, database.table({"device": "text", "t": "local"}, rows), partition_by="device")
    assert [(gap["partition"], gap["length"]) for gap in result["largest_gaps"]] == [
        ({"device": None}, "30 minutes"),
        ({"device": "a"}, "16 minutes"),
    ]


def test_partitioning_by_the_time_is_an_error_as_it_could_never_find_a_gap(database):
    assert "could never find a gap" in refusal(database, numbered(database, [at(0), at(11)]), partition_by="id, T")


def test_the_ten_largest_gaps_are_listed_unless_the_check_passes(database):
    table = numbered(database, [at(n * n) for n in range(20)])
    failed, passed = count(database, table, order_by="id"), count(database, table, max_count=14)
    assert [gap["order_value"] for gap in failed["largest_gaps"]] == list(range(20, 10, -1))
    assert (passed["status"], passed["count"], passed["largest_gaps"]) == ("pass", 14, [])
