"""A small project, run by real dbt on DuckDB."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import unavailable

ENVIRONMENT = Path(__file__).parents[2] / ".venv-dbt"
SOURCES = """
sources:
  - name: erp
    schema: main
    config:
      meta: {owner: erp-team}
      tags: [finance]
      loaded_at_field: loaded_at
      freshness: {warn_after: {count: 12, period: hour}, error_after: {count: 1, period: day}}
    tables:
      - name: orders
        description: "Every order:\\n  one row each"
        config: {tags: [daily], meta: {owner: {name: shop-team, email: shop@example.com}}}
      - name: stale
        config: {freshness: {warn_after: null, error_after: {count: 90, period: minute}}}
      - name: empty
      - name: dropped
      - name: unchecked
        config: {freshness: null}
"""
TABLES = """
CREATE TABLE orders AS SELECT TIMESTAMPTZ '2026-01-05 06:30:00.25+01' AS loaded_at;
CREATE TABLE stale AS SELECT TIMESTAMP '2025-12-06 05:00' AS loaded_at;
CREATE TABLE empty (loaded_at TIMESTAMP);
"""


@pytest.fixture
def dbt_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name, value in {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "0", "DBT_VERSION_CHECK": "0"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def dbt_target(tmp_path_factory):
    """The folder with the `manifest.json` and `sources.json` of one `dbt source freshness`."""
    if not (ENVIRONMENT / "bin/dbt").exists():
        unavailable("dbt is not installed; `make test` installs it")
    project = tmp_path_factory.mktemp("dbt")
    (project / "models").mkdir()
    (project / "models/sources.yml").write_text(SOURCES)
    (project / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    (project / "profiles.yml").write_text("shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}")
    options = {"cwd": project, "env": {"PATH": os.environ["PATH"], "HOME": str(project), "DO_NOT_TRACK": "1"}}
    load = f"import duckdb; duckdb.connect('shop.duckdb').execute({TABLES!r})"
    subprocess.run([ENVIRONMENT / "bin/python", "-c", load], check=True, **options)
    command = ["source", "freshness", "--no-version-check", "--no-send-anonymous-usage-stats"]
    run = subprocess.run([ENVIRONMENT / "bin/dbt", *command], capture_output=True, text=True, **options)
    # dbt exits with 1 for a stale source, and with 2 if it could not run.
    assert run.returncode == 1, run.stdout + run.stderr
    return project / "target"
