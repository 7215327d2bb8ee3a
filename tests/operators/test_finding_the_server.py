"""Where a task looks for the ledger, against stand-ins on loopback."""

from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest

from airflow_timeliness import protocol
from airflow_timeliness.common.addresses import api_server_urls
from airflow_timeliness.hooks.http_transport import HttpTransport, ServiceError
from tests.support.servers import HttpServer


@pytest.fixture
def answering(monkeypatch):
    """Gives the address of a server that answers with these statuses in turn, and then with the last."""
    monkeypatch.setenv("AIRFLOW_CONN_TIMELINESS_DEFAULT", '{"conn_type": "generic", "password": "token"}')

    def serve(*statuses):
        coming = list(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(coming.pop(0) if coming[1:] else coming[0])
                self.send_header("Location", "/login")
                self.end_headers()
                self.wfile.write(f'"{self.server.server_port}{self.path}"'.encode())

        return servers.enter_context(HttpServer(Handler)).url

    with ExitStack() as servers:
        yield serve


def record(retry_timeout=5):
    return "http://127.0.0.1:" + HttpTransport(retry_timeout)("record", protocol.Record(source="orders"))


def test_an_edge_worker_needs_only_its_api_url(monkeypatch):
    monkeypatch.setenv("AIRFLOW__EDGE__API_URL", "https://airflow.example/team/edge_worker/v1/rpcapi")
    assert api_server_urls()[0] == "https://airflow.example/team"


def test_beside_a_server_with_only_the_execution_api_the_one_with_the_ui_is_found(answering, monkeypatch):
    with_ui = answering(200)
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", f"{answering(404)}/execution/")
    with pytest.raises(ServiceError, match=r"--apps execution.*\[api\] base_url"):
        record(retry_timeout=0.5)
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", with_ui)
    assert record() == f"{with_ui}/timeliness/tasks/v1/record"


@pytest.mark.parametrize("refusal", [302, 401, 403, 502])
def test_a_login_in_front_of_the_ui_does_not_end_the_wait_for_a_restart(answering, monkeypatch, refusal):
    restarting = answering(404, 200)
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", f"{restarting}/execution/")
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", answering(refusal))
    assert record().startswith(restarting)
