"""What is particular to one warehouse or its hook."""

from contextlib import closing
from datetime import UTC

import pytest

from airflow_timeliness.delay.run import run_check
from airflow_timeliness.operators.profile import ProfileTableOperator
from airflow_timeliness.sql.session import Session
from tests.delay.counting import at, count, keyword_check
from tests.delay.engines import register

pytestmark = pytest.mark.engines

COLUMNS = {"id": "integer", "t": "instant"}
ONE_GAP = [(number, at(minutes).replace(tzinfo=UTC)) for number, minutes in enumerate([0, 5, 20])]
MORNING = ("2026-01-01 10:00", "2026-01-01 10:30")


def test_spark_spreads_one_series_over_its_executors(on_spark):
    table = on_spark.table({"id": "integer", "t": "local"}, [(n, at(11 * n)) for n in range(300)])
    result = run_check(keyword_check(table, order_by="id"), on_spark.hook())
    with closing(Session(on_spark.hook())) as opened:
        named = result.sql[0].rpartition("\nSELECT ")[0]
        [[slices]] = opened.rows(f"{named} SELECT COUNT(DISTINCT slice) FROM tl_paired")
    assert (result.totals.count, slices) == (299, 3)


def test_a_databricks_connection_counts_as_spark_does_and_profiles(on_databricks):
    table = on_databricks.table(COLUMNS, ONE_GAP)
    result = run_check(keyword_check(table, order_by="id", window=MORNING), on_databricks.hook())
    assert (result.totals.count, result.method) == (1, "inside Databricks")
    hook = ProfileTableOperator(task_id="profile", conn_id=on_databricks.conn_id, table=table).get_db_hook()
    with closing(Session(hook)) as opened:
        assert opened.rows(f"SELECT COUNT(*) FROM {table}") == [(3,)]


def test_bigquery_takes_a_whole_path_in_backticks_and_gives_instants(on_bigquery):
    table = on_bigquery.table({"seen": "instant", "t": "instant"}, [(time, time) for _, time in ONE_GAP])
    [gap] = count(on_bigquery, f"`{on_bigquery.schema}.{table}`", order_by="seen")["largest_gaps"]
    assert gap["order_value"] == gap["time"] == "2026-01-01 10:20:00+00:00"


def test_a_google_cloud_connection_leads_to_bigquery_whatever_it_says_of_legacy_sql(on_bigquery, monkeypatch):
    table = on_bigquery.table(COLUMNS, ONE_GAP)
    register(monkeypatch, on_bigquery.conn_id, conn_type="google_cloud_platform", extra={"use_legacy_sql": True})
    assert count(on_bigquery, table)["count"] == 1


def test_snowflake_finds_names_that_it_folded_to_upper_case(on_snowflake):
    on_snowflake.execute(
        "CREATE TABLE folded (event_time TIMESTAMP_NTZ)", f"INSERT INTO folded VALUES ('{at(0)}'), ('{at(11)}')"
    )
    assert count(on_snowflake, "folded", time_field="event_time")["count"] == 1


@pytest.mark.parametrize("kind", ["DateTime('Asia/Tokyo')", "DateTime64(3)", "DateTime64(9)"])
def test_clickhouse_gives_the_first_row_no_neighbour_in_a_column_without_nulls(on_clickhouse, kind):
    table = on_clickhouse.table({"id": "UInt32", "t": kind}, ONE_GAP)
    assert count(on_clickhouse, table, order_by="id")["count"] == 1
    assert count(on_clickhouse, table, window=MORNING, during="thu")["count"] == 1


def test_clickhouse_skips_the_partitions_outside_a_window(on_clickhouse):
    on_clickhouse.execute(
        "CREATE TABLE by_day (t DateTime('UTC')) ENGINE = MergeTree PARTITION BY toDate(t) ORDER BY t",
        "INSERT INTO by_day SELECT toDateTime('2025-12-30 10:05:00', 'UTC') + 86400 * number FROM numbers(5)",
    )
    [totals, *_] = run_check(keyword_check("by_day", window=MORNING), on_clickhouse.hook()).sql
    with closing(Session(on_clickhouse.hook())) as opened:
        [[_, _, parts, *_]] = opened.rows(f"EXPLAIN ESTIMATE {totals}")
    assert parts == 1
