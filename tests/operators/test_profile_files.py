import json
import os
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.manual import example_in
from tests.support.world import DAILY, at

DAG = """
from airflow.sdk import DAG
from airflow_timeliness import ProfileFilesOperator

with DAG("inbox", default_args={"retries": 1}) as dag:
    ProfileFilesOperator(task_id="look", source="orders", path=%r)
"""


@pytest.fixture
def look(run_dag, local_world):
    def run(path, when=None):
        local_world.go(when)
        [ti] = run_dag(DAG % str(path)).get_task_instances()
        assert ti.try_number == 1
        return ti.state

    return run


@pytest.fixture
def inbox(tmp_path_factory):
    return tmp_path_factory.mktemp("inbox")


def put(path, when, text="id\n1\n"):
    path.write_text(text)
    os.utime(path, (at(when).timestamp(),) * 2)


def test_a_file_that_came_in_time_and_is_found_late_withdraws_the_outage(look, inbox, local_world):
    local_world.watch(DAILY)
    pattern = inbox / "*.csv"
    assert look(pattern, "5 05:00") == "skipped"
    put(inbox / "orders_4.csv", "4 05:30")
    put(inbox / "orders_5.csv", "5 05:30")
    put(inbox / "empty.csv", "5 06:30", text="")
    put(inbox / ".uploading.csv", "5 06:40")
    put(inbox / "orders.txt", "5 06:50")
    (inbox / "folder.csv").mkdir()
    (inbox / "broken.csv").symlink_to(inbox / "gone")
    local_world.sweep("5 06:01")
    assert look(pattern, "5 07:00") == "success"
    assert [(row.delivered_at, row.status) for row in local_world.history()] == [(at("5 05:30"), "In Time")]
    assert local_world.standing().deadline == at("6 06:00")
    assert local_world.kinds() == ["missed", "resolved"]

    assert look(pattern, "6 05:00") == "skipped"
    (inbox / "orders_5.csv").unlink()
    assert look(pattern, "6 05:10") == "skipped"
    put(inbox / "elsewhere", "6 05:15")
    (inbox / "link.csv").symlink_to(inbox / "elsewhere")
    assert look(pattern, "6 05:20") == "success"
    assert [row.delivered_at for row in local_world.history()] == [at("5 05:30"), at("6 05:15")]


def test_a_file_from_the_future_and_a_folder_fail_without_retries(look, inbox):
    put(inbox / "orders.csv", "6 05:30")
    assert look(inbox / "orders.csv", "5 07:00") == "failed"
    assert look(inbox, "7 07:00") == "failed"


@pytest.fixture
def s3(monkeypatch):
    """A bucket `inbox` on loopback, behind the Connection `store`."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    place = {"endpoint_url": "http://{}:{}".format(*server.get_host_and_port()), "region_name": "us-east-1"}
    connection = {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": place}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(connection))
    client = boto3.client("s3", aws_access_key_id="dummy", aws_secret_access_key="dummy", **place)
    client.create_bucket(Bucket="inbox")
    yield client
    server.stop()


def test_an_object_in_s3_is_dated_by_the_store(look, run_dag, s3, local_world):
    pattern, later = "s3://store@inbox/orders_*.csv", datetime.now(UTC) + timedelta(hours=1)
    s3.put_object(Bucket="inbox", Key="orders_0.csv", Body=b"")
    s3.put_object(Bucket="inbox", Key="refunds_1.csv", Body=b"id")
    assert look(pattern, later) == "skipped"
    s3.put_object(Bucket="inbox", Key="orders_1.csv", Body=b"id")
    assert run_dag(example_in("deliveries.md", "ProfileFiles")).get_task_instances()[0].state == "success"
    assert look(pattern) == "skipped"
    written_at = s3.head_object(Bucket="inbox", Key="orders_1.csv")["LastModified"]
    assert [row.delivered_at for row in local_world.history()] == [written_at]
