"""Real servers on loopback, started for a test run and removed after it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from http.server import ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest


def unavailable(reason):
    """Skip a test whose server or browser is not installed. In CI, where all are, fail it."""
    if os.environ.get("TIMELINESS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders)) or unavailable(f"{name} is not installed")


class InBackground:
    """Has a `socketserver` server answer for as long as its `with` block lasts."""

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class HttpServer(InBackground, ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, timeout=120, pause=0.2):
    """Poll another process until `condition` gives something true, and return that."""
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"Waited {timeout} s for {what}")
        time.sleep(pause)
    return result


class DatabaseServer:
    """A database in a folder of its own. As a context manager, it starts the server and then removes it."""

    host = "127.0.0.1"
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="timeliness-db-"))
        # Neither server runs as root.
        self.account = "nobody" if os.geteuid() == 0 else None
        if self.account:
            shutil.chown(self.folder, self.account)

    def __enter__(self):
        subprocess.run(self.init_command(), user=self.account, cwd=self.folder, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                self.serve_command(), user=self.account, cwd=self.folder, stdout=log, stderr=log
            )
        wait_for(self.answers, f"{type(self).__name__} to start")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def answers(self):
        with suppress(subprocess.CalledProcessError):
            self.execute("SELECT 1")
            return True
        return False

    def execute(self, sql):
        subprocess.run([*self.client_command(), sql], check=True, capture_output=True)

    def create_database(self):
        """Make an empty database and return its name."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return name

    def url(self, database):
        return f"{self.scheme}://{self.user}@{self.host}:{self.port}/{database}"


class Postgres(DatabaseServer):
    scheme = "postgresql+psycopg2"
    user = "postgres"
    stop_signal = signal.SIGINT

    def __init__(self, settings=("fsync=off",)):
        super().__init__()
        self.settings = settings

    def init_command(self):
        return [program("initdb"), "-D", "data", "-U", self.user, "-A", "trust", "-E", "UTF8", "--no-sync"]

    def serve_command(self):
        settings = [f"--{setting}" for setting in self.settings]
        return [program("postgres"), "-D", "data", "-h", self.host, "-p", str(self.port), "-k", "", *settings]

    def client_command(self):
        return [program("psql"), "-h", self.host, "-p", str(self.port), "-U", self.user, "-c"]


class MariaDB(DatabaseServer):
    scheme = "mysql+mysqldb"
    user = "root"

    def init_command(self):
        return [
            program("mariadb-install-db"),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]

    def serve_command(self):
        return [
            program("mariadbd"),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            f"--socket={self.folder}/socket",
            f"--bind-address={self.host}",
            f"--port={self.port}",
            "--character-set-server=utf8mb4",
            "--explicit-defaults-for-timestamp=1",
            "--innodb-flush-log-at-trx-commit=0",
        ]

    def client_command(self):
        return [program("mariadb"), "--no-defaults", "-h", self.host, "-P", str(self.port), "-u", self.user, "-e"]
