"""``airflow standalone``, with two changes to how it starts its components."""

from __future__ import annotations

import time

from airflow.__main__ import main
from airflow.cli.commands import standalone_command
from airflow.configuration import conf


class Component(standalone_command.SubCommand):
    def run(self) -> None:
        if self.name in ("scheduler", "triggerer"):
            # Their log servers can only listen on every interface.
            self.command.append("--skip-serve-logs")
            # A task that starts before the API server answers would fail.
            while not self.parent.port_open(conf.getint("api", "port")):
                time.sleep(0.2)
        super().run()


if __name__ == "__main__":
    standalone_command.SubCommand = Component
    main()
