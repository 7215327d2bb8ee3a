"""The hook against a real API server whose tables or token are amiss."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from airflow_timeliness import protocol
from airflow_timeliness.hooks.http_transport import HttpTransport, ServiceError
from airflow_timeliness.ledger.db import tables
from tests.support.deployment import Deployment
from tests.support.servers import wait_for

pytestmark = pytest.mark.xdist_group("service faults")


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("airflow")) as deployment:
        deployment.migrate()
        with closing(sqlite3.connect(deployment.home / "airflow.db")) as database:
            for name in (*tables.metadata.tables, tables.VERSION_TABLE):
                database.execute(f"DROP TABLE {name}")
        yield deployment.start_api_server()


@pytest.fixture
def record(airflow, monkeypatch):
    def record(token, retry_timeout=1, source="orders"):
        connection = {"conn_type": "generic", "host": airflow.url, "password": token}
        monkeypatch.setenv("AIRFLOW_CONN_TIMELINESS_DEFAULT", json.dumps(connection))
        return HttpTransport(retry_timeout)("record", protocol.Record(source=source, request_id="one"))

    return record


def token_of(airflow):
    return json.loads(airflow.cli("connections", "get", "timeliness_default", "-o", "json").stdout)[0]["password"]


def test_the_server_makes_missing_tables_and_a_recorder_outlasts_its_restart(airflow, record):
    wait_for(lambda: "last_sweep_at" in airflow.client().get("/timeliness/health").text, "the tables")
    token = token_of(airflow)
    airflow.kill("api-server")
    with ThreadPoolExecutor() as threads:
        receipt = threads.submit(record, token, retry_timeout=240)
        airflow.start_api_server()
        assert receipt.result()["status"] == "In Time"
    assert len(airflow.timeliness("history", "orders")) == 1


@pytest.mark.parametrize("token", [None, "guess"])
def test_a_missing_or_wrong_token_is_named(record, token):
    with pytest.raises(ServiceError, match=r"401.*Connection timeliness_default"):
        record(token)
