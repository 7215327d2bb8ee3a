import json
import sqlite3

import pytest

DAG = """
from airflow.sdk import DAG
from airflow_timeliness import ProfileTableOperator

with DAG("profile") as dag:
    ProfileTableOperator(task_id="profile", conn_id="warehouse", table="order", %s)
"""


@pytest.fixture
def warehouse(monkeypatch, tmp_path):
    path = tmp_path / "warehouse.db"
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "sqlite", "host": str(path)}))
    database = sqlite3.connect(path, isolation_level=None)
    database.execute('CREATE TABLE "order" ("Loaded At" TEXT, region TEXT)')
    database.execute("""INSERT INTO "order" VALUES ('2026-01-01', 'eu'), ('2026-01-02', 'eu'), ('2026-01-02', 'us')""")
    yield database
    database.close()


@pytest.fixture
def profile(run_dag, warehouse):
    return lambda arguments: run_dag(DAG % arguments).get_task_instances()[0].state


def test_rows_that_meet_the_filter_are_a_delivery_and_none_are_not(profile, local_world):
    assert profile("filter=\"region LIKE 'e%'\"") == "success"
    assert profile("filter=\"region = 'mars'\"") == "skipped"
    assert [row.rows for row in local_world.history("order")] == [2]


def test_the_same_count_again_is_no_delivery(profile, local_world, warehouse):
    arguments = "require_change=True, source='orders'"
    assert profile(arguments) == "success"
    local_world.deliver()
    assert profile(arguments) == "skipped"
    warehouse.execute("""INSERT INTO "order" VALUES ('2026-01-02', 'eu')""")
    assert profile(arguments) == "success"
    assert [row.rows for row in local_world.history()] == [3, None, 4]


def test_with_a_time_field_only_a_new_newest_value_is_a_delivery(profile, warehouse):
    arguments = "time_field='Loaded At'"
    assert profile(arguments) == "success"
    warehouse.execute("""DELETE FROM "order" WHERE region = 'eu'""")
    assert profile(arguments) == "skipped"
    warehouse.execute("""UPDATE "order" SET "Loaded At" = '2026-01-03'""")
    assert profile(arguments) == "success"


def test_an_unknown_column_fails(profile):
    assert profile("time_field='loaded'") == "failed"
