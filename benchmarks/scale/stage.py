"""What the measurements share: the loaded databases, and an API server for each that needs one."""

import json
from contextlib import ExitStack

from airflow.models.crypto import get_fernet
from sqlalchemy import text

from tests.support.deployment import Deployment


class Stage(ExitStack):
    def __init__(self, folder, engines):
        super().__init__()
        self.folder, self.engines = folder, engines
        self._servers = {}

    def airflow(self, fleet):
        if fleet not in self._servers:
            deployment = Deployment(self.folder / fleet.name, database_url=str(self.engines[fleet].url))
            self._servers[fleet] = self.enter_context(deployment).start_api_server()
        return self._servers[fleet]

    def task_token(self, fleet):
        self.airflow(fleet)
        with self.engines[fleet].connect() as db:
            stored = db.scalar(text("SELECT password FROM connection WHERE conn_id = 'timeliness_default'"))
        return get_fernet().decrypt(stored.encode()).decode()

    def task_connection(self, fleet):
        return json.dumps({"conn_type": "generic", "host": self.airflow(fleet).url, "password": self.task_token(fleet)})
