import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import msgspec
import pytest
from airflow.sdk import BaseHook
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import CommsDecoder

from airflow_timeliness.notifications.supervisor_turns import take_turns_with_the_supervisor


@pytest.fixture
def supervisor(monkeypatch):
    """Airflow's own channel from a task to its supervisor, which here knows every Connection."""
    ours, tasks = socket.socketpair()
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", CommsDecoder(socket=tasks), raising=False)
    monkeypatch.setattr(CommsDecoder, "send", CommsDecoder.send)

    def answer():
        while length := int.from_bytes(ours.recv(4, socket.MSG_WAITALL)):
            number, request, *_ = msgspec.msgpack.decode(ours.recv(length, socket.MSG_WAITALL))
            found = {"type": "ConnectionResult", "conn_id": request["conn_id"], "conn_type": "generic"}
            found |= dict.fromkeys(["host", "schema", "login", "password", "port", "extra"])
            frame = msgspec.msgpack.encode([number, found])
            ours.sendall(len(frame).to_bytes(4) + frame)

    Thread(target=answer, daemon=True).start()
    yield
    tasks.shutdown(socket.SHUT_RDWR)


def test_channels_that_read_their_connections_at_once_each_get_their_own(supervisor):
    take_turns_with_the_supervisor()
    names = [f"channel_{number}" for number in range(200)]
    threads = ThreadPoolExecutor(8)
    found = threads.map(lambda name: BaseHook.get_connection(name).conn_id, names, timeout=30)
    assert list(found) == names
