"""Spark's Thrift server, which ships with pyspark, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.support.servers import free_port, program, unavailable, wait_for


class SparkServer:
    host = "127.0.0.1"

    def __init__(self, session_zone):
        self.session_zone = session_zone

    def __enter__(self):
        if not (find_spec("pyspark") and find_spec("pyhive")):
            unavailable("pyspark and the Hive provider are not installed; run `make test-engines`")
        program("java")
        home = Path(find_spec("pyspark").origin).parent
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="timeliness-spark-"))
        settings = {
            "spark.ui.enabled": "false",
            "spark.local.dir": self.folder,
            # Even a few rows are then spread over several ranges, as a large table's are.
            "spark.sql.shuffle.partitions": 3,
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.session.timeZone": self.session_zone,
            # On tables of a few rows, compiling each query takes longer than running it.
            "spark.sql.codegen.wholeStage": "false",
        }
        command = [
            *(home / "bin/spark-submit", "--master", "local[2]"),
            *(word for name, value in settings.items() for word in ("--conf", f"{name}={value}")),
            *("--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2", "spark-internal"),
            *("--hiveconf", f"hive.server2.thrift.port={self.port}"),
            *("--hiveconf", f"hive.server2.thrift.bind.host={self.host}"),
        ]
        with (self.folder / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, "SPARK_HOME": str(home), "SPARK_LOCAL_IP": self.host},
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            wait_for(self.answers, "Spark to start", timeout=240)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGTERM)
            self.process.wait(60)
        shutil.rmtree(self.folder)

    def answers(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0
