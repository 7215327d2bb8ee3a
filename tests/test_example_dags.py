import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.channels import Webhook
from tests.support.world import DAILY, at

EXAMPLES = Path(__file__).parent.parent / "dags_examples"


@pytest.fixture(autouse=True)
def warehouse(monkeypatch, tmp_path):
    connection = {"conn_type": "sqlite", "host": str(tmp_path / "warehouse.db")}
    monkeypatch.setenv("AIRFLOW_CONN_DEMO_WAREHOUSE", json.dumps(connection))


@pytest.mark.parametrize(
    ("example", "rows"),
    [
        ("record_deliveries.py", {"orders": 1}),
        ("profile_table.py", {"stock": 1}),
        ("record_with_callback.py", {"partner_feed": None}),
        ("record_many_tables.py", {"crm.customers": 1200, "crm.contracts": 310}),
    ],
)
def test_the_recording_examples(run_dag, local_world, example, rows):
    assert run_dag(EXAMPLES / example).state == "success"
    assert {source: [row.rows for row in local_world.history(source)] for source in rows} == {
        source: [count] for source, count in rows.items()
    }


def test_the_asset_example(run_dag, local_world):
    local_world.watch({"asset": "exchange_rates"}, datetime.now(UTC))
    assert run_dag(EXAMPLES / "record_from_asset.py").state == "success"
    local_world.sweep(datetime.now(UTC))
    assert [row.dag_id for row in local_world.history()] == ["exchange_rates"]


def test_the_monitor_example(run_dag, local_world):
    local_world.watch(DAILY)
    local_world.go("5 06:01")
    assert run_dag(EXAMPLES / "monitor.py").state == "success"
    assert [(alert.kind, alert.deadline) for alert in local_world.alerts()] == [("missed", at("5 06:00"))]


def test_the_channels_example(run_dag, local_world, mail, slack, monkeypatch):
    local_world.watch(DAILY | {"notify": ["default", "finance", "tickets"]})
    local_world.go("5 06:01")
    with Webhook() as jira:
        connection = {"conn_type": "jira", "host": jira.url, "login": "airflow", "password": "jira-password"}
        monkeypatch.setenv("AIRFLOW_CONN_JIRA_DEFAULT", json.dumps(connection))
        assert run_dag(EXAMPLES / "monitor_with_channels.py").state == "success"
    assert jira.posts[0]["fields"]["summary"].startswith("orders missed")
    assert len(jira.posts) == len(slack.posts) == len(mail.messages) == 1


def test_the_sensor_example(run_dag, local_world):
    for source in ("orders", "crm.customers"):
        local_world.deliver(datetime.now(UTC), source)
        local_world.watch({"mode": "time_between", "interval": "1 hour"}, source=source)
    assert {ti.state for ti in run_dag(EXAMPLES / "wait_for_sources.py").get_task_instances()} == {"success"}
