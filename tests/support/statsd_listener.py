"""A StatsD server on loopback."""

import socket
from collections import defaultdict
from contextlib import suppress


class StatsdListener:
    def __init__(self):
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self._values = defaultdict(list)
        self.settings = {
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(self._socket.getsockname()[1]),
            # Airflow's own would overflow the socket's buffer between two reads.
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": r"^timeliness\.",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def received(self):
        """The values so far, by name and type: `{"airflow.timeliness.overdue_sources|g": [0, 3]}`."""
        with suppress(BlockingIOError):
            while True:
                name, _, reading = self._socket.recv(65_536).decode().partition(":")
                value, kind = reading.split("|")
                self._values[f"{name}|{kind}"].append(float(value))
        return dict(self._values)
