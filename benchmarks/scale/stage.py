"""What the measurements share: the loaded databases, and an API server for each that needs one."""

from contextlib import ExitStack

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
