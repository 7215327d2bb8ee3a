"""What the provider adds to processes that only load it."""

import json
import resource
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path

import airflow_timeliness
from benchmarks.scale.fleet import FEW_SOURCES
from benchmarks.scale.measuring import Ratio, medians
from tests.support.deployment import Deployment

_DAG_FILE = """
import json, sys, time
began = time.perf_counter()
from airflow.sdk import DAG, BaseOperator
airflows = time.perf_counter() - began
import airflow_timeliness
for name in set(airflow_timeliness.__all__) - {"replay"}:
    getattr(airflow_timeliness, name)
print(json.dumps([time.perf_counter() - began, airflows, sorted({"pandas", "statsmodels"} & sys.modules.keys())]))
"""


def imports(_):
    def sample():
        printed = subprocess.run([sys.executable, "-c", _DAG_FILE], capture_output=True, text=True, check=True).stdout
        with_ours, airflows, heavy = json.loads(printed.splitlines()[-1])
        assert not heavy, f"Importing the operators loads {heavy}"
        return with_ours - airflows, airflows

    ours, airflows = map(statistics.median, zip(*(sample() for _ in range(9)), strict=True))
    yield Ratio("A DAG file's imports with all our operators", airflows + ours, "Airflow's own", airflows, 1.05)


def components(stage):
    """Each runs its loop once and ends. Processor time is compared, as much of the rest is sleep."""
    deployment = Deployment(stage.folder / "start-up", database_url=str(stage.engines[FEW_SOURCES].url))
    installed, absent = (_search_path(stage.folder, with_provider=choice) for choice in (True, False))

    def airflow(path, *arguments):
        command = [sys.executable, "-S", "-m", "airflow", *arguments]
        env = deployment.env | {"PYTHONPATH": path}
        return subprocess.run(command, env=env, cwd=deployment.home, capture_output=True, text=True, check=True).stdout

    def starter(path, arguments):
        def sample():
            before = _children_seconds()
            airflow(path, *arguments, "--num-runs", "1")
            return _children_seconds() - before

        return sample

    assert ["timeliness" in airflow(path, "plugins", "-o", "json") for path in (installed, absent)] == [True, False]
    for title, arguments in {
        "scheduler": ["scheduler", "--skip-serve-logs"],
        "DAG processor": ["dag-processor"],
    }.items():
        ours, without = medians(starter(installed, arguments), starter(absent, arguments), rounds=9, warm_up=0)
        yield Ratio(f"The {title}'s start-up", ours, "the provider not installed", without, 1.05)


def _search_path(folder, *, with_provider):
    """This environment's packages, as links, with or without the metadata by which Airflow finds the provider."""
    links = folder / f"packages-{int(with_provider)}"
    links.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if with_provider or not package.name.startswith("airflow_provider_timeliness"):
            (links / package.name).symlink_to(package)
    return f"{links}:{Path(airflow_timeliness.__file__).parents[1]}"


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
