"""A real Airflow in a home of its own, whose components a test starts and stops as processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.servers import free_port, wait_for

ROLES = ("admin", "op", "user", "viewer")
"""Each is also a user of the simple auth manager, and that user's password."""


class Deployment:
    """`settings` are environment variables. As a context manager, it stops what it started."""

    def __init__(self, home, *, database_url=None, base_path="", bin_folder=Path(sys.executable).parent, settings=()):
        self.home = Path(home)
        self.dags = self.home / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{base_path}"
        self.database_url = database_url or f"sqlite:///{self.home}/airflow.db"
        self.program = str(Path(bin_folder) / "airflow")
        self.processes = {}
        passwords = self.home / "passwords.json"
        passwords.write_text(json.dumps({role: role for role in ROLES}))
        self.env = os.environ | {
            "PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self.database_url,
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": "only for tests".ljust(64, "."),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{role}:{role}" for role in ROLES),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            **dict(settings),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def cli(self, *arguments, check=True):
        done = subprocess.run(
            [self.program, *arguments], env=self.env, cwd=self.home, capture_output=True, text=True, check=False
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def timeliness(self, *arguments):
        """The JSON that an `airflow timeliness` command prints."""
        return json.loads(self.cli("timeliness", *arguments, "--output", "json").stdout)

    def migrate(self):
        self.cli("db", "migrate")
        return self

    def start(self, name, *arguments, settings=()):
        """Run `airflow ARGUMENTS`, or `airflow NAME`, with its output in NAME.log."""
        with (self.home / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [self.program, *(arguments or [name])],
                env=self.env | dict(settings),
                cwd=self.home,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name):
        """End a component and all that it started, with no chance to clean up."""
        process = self.processes.pop(name)
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            parent.suspend()
            for victim in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    victim.send_signal(signal.SIGKILL)
        process.wait()

    def start_api_server(self):
        self.start("api-server")
        wait_for(self._api_answers, "the API server")
        return self

    def start_scheduler(self):
        self.start("dag-processor")
        self.start("scheduler", "scheduler", "--skip-serve-logs")
        return self

    def _api_answers(self):
        assert self.processes["api-server"].poll() is None, (self.home / "api-server.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/v2/version").is_success
        return False

    def client(self, role=None):
        """An HTTP client at the base URL, logged in if a role is given."""
        client = httpx.Client(base_url=self.url, timeout=60)
        if role:
            login = client.post("/auth/token", json={"username": role, "password": role}).raise_for_status()
            client.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        return client
