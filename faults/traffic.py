"""Seeded recorders and rival monitors. They use the tasks' own transport, and note what was acknowledged."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Event, Lock
from unittest import mock

from airflow_timeliness import protocol
from airflow_timeliness.common.names import variable_key
from airflow_timeliness.hooks.http_transport import HttpTransport
from airflow_timeliness.hooks.timeliness import TimelinessHook
from tests.support.task_access import task_connection

INTERVAL = timedelta(minutes=1)
CHANNELS = ["default", "mail"]
_RULE = json.dumps({"mode": "time_between", "interval": "1 minute", "notify": CHANNELS})
_RECORDERS, _RIVALS = 8, 4

# How many sources there are of each habit, and the range of seconds between their deliveries.
_HABITS = {
    "punctual": (24, (10, 20)),
    "borderline": (40, (59, 61)),
    "erratic": (40, (30, 110)),
    "silent": (16, (3600, 3600)),
    # These have no Variable, so their first delivery creates them.
    "learned": (8, (10, 20)),
}
SOURCES = {f"{habit}_{number}": gaps for habit, (many, gaps) in _HABITS.items() for number in range(many)}
STATED = {"from_a_task", *(name for name in SOURCES if not name.startswith("learned"))}


def channels_of(source):
    return CHANNELS if source in STATED else ["default"]


class Traffic:
    def __init__(self, cluster, seed):
        self.cluster, self.seed = cluster, seed
        self.receipts = {}
        """By request id."""
        self.sweeps = []
        """When each rival sweep that was answered began and ended."""
        self.wrong_clocks = []
        """From when until when stored times may have lain ahead."""
        self.no_rivals = Lock()
        """Hold it to keep the rivals from sweeping."""
        self._stop = Event()

    @contextmanager
    def flowing(self):
        self._write_rules()
        names = list(SOURCES)
        connection = {"AIRFLOW_CONN_TIMELINESS_DEFAULT": task_connection(self.cluster.airflow, self.cluster.engine)}
        with mock.patch.dict(os.environ, connection), ThreadPoolExecutor(_RECORDERS + 1) as threads:
            jobs = [threads.submit(self._record, names[share::_RECORDERS]) for share in range(_RECORDERS)]
            jobs.append(threads.submit(self._sweep_in_salvos))
            try:
                yield
            finally:
                self._stop.set()
        for job in jobs:
            job.result()

    def _write_rules(self):
        rules = [{"key": variable_key(name), "value": _RULE} for name in sorted(STATED)]
        with closing(self.cluster.airflow.client("admin")) as api:
            api.patch(
                "/api/v2/variables", json={"actions": [{"action": "create", "entities": rules}]}
            ).raise_for_status()

    def _record(self, names):
        send = HttpTransport(retry_timeout=300)
        dice = {name: random.Random(f"{self.seed} {name}") for name in names}
        next_at = {name: time.monotonic() + dice[name].uniform(0, 15) for name in names}
        for number in count():
            name = min(next_at, key=next_at.get)
            if self._stop.wait(next_at[name] - time.monotonic()):
                return
            request = protocol.Record(source=name, request_id=f"{name} {number}")
            self.receipts[request.request_id] = protocol.Receipt.model_validate(send("record", request))
            next_at[name] = time.monotonic() + dice[name].uniform(*SOURCES[name])

    def _sweep_in_salvos(self):
        """Several at the same instant, so that they contend for the same claims."""
        hooks = {f"rival_{number}": TimelinessHook() for number in range(_RIVALS)}

        def sweep(monitor):
            began = datetime.now(UTC)
            if hooks[monitor].sweep(protocol.Sweep(monitor=monitor, channels=CHANNELS)).finished:
                self.sweeps.append((began, datetime.now(UTC)))

        with ThreadPoolExecutor(_RIVALS) as threads:
            while not self._stop.wait(2):
                with self.no_rivals:
                    list(threads.map(sweep, hooks))
