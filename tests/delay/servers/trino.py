"""A Trino server with tables in memory, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.support.servers import free_port, program, unavailable, wait_for


class TrinoServer:
    host = "127.0.0.1"

    def __enter__(self):
        home = Path(os.environ.get("TRINO_HOME", ".venv-trino/opt/trino-server")).resolve()
        if not home.is_dir():
            unavailable("Trino is not installed; run `make test-engines`, or set TRINO_HOME")
        program("java")
        self.port = free_port()
        self.folder = folder = Path(tempfile.mkdtemp(prefix="timeliness-trino-"))
        (folder / "catalog").mkdir()
        # Loading all the other connectors would take minutes.
        (folder / "plugin").mkdir()
        (folder / "plugin/memory").symlink_to(home / "plugin/memory")
        settings = {
            "coordinator": "true",
            "http-server.http.port": self.port,
            "discovery.uri": f"http://{self.host}:{self.port}",
            "node.bind-ip": self.host,
            "node.internal-address": self.host,
            "catalog.config-dir": folder / "catalog",
            "plugin.dir": folder / "plugin",
        }
        (folder / "config.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        (folder / "jvm.config").write_text("-Xmx3G\n-Djdk.attach.allowAttachSelf=true\n")
        (folder / "node.properties").write_text("node.environment=test\n")
        (folder / "catalog/memory.properties").write_text("connector.name=memory\nmemory.max-data-per-node=1GB\n")
        command = [sys.executable, home / "bin/launcher.py", "run", "--etc-dir", folder, "--data-dir", folder / "data"]
        with (folder / "server.log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            wait_for(self.answers, "Trino to start", timeout=240, pause=1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGKILL)  # It would otherwise wait minutes for its workers.
        self.process.wait(60)
        shutil.rmtree(self.folder)

    def answers(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()[-3000:]
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://{self.host}:{self.port}/v1/info") as info:
            return not json.load(info)["starting"]
        return False
