import socket

import pytest

from tests.delay import engines, warehouses
from tests.delay.servers.spark import SparkServer
from tests.delay.servers.trino import TrinoServer


@pytest.fixture(scope="session")
def delay_environment():
    with pytest.MonkeyPatch.context() as environment:
        yield environment


@pytest.fixture(scope="session")
def offline(delay_environment):
    """A cloud's hook must not look for its service or for credentials."""
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def on_loopback(host):
        assert host in ("127.0.0.1", "::1", "localhost"), f"A hook reached for {host}"

    delay_environment.setattr(socket, "getaddrinfo", lambda host, *a, **k: on_loopback(host) or resolve(host, *a, **k))
    delay_environment.setattr(socket.socket, "connect", lambda self, to: on_loopback(to[0]) or connect(self, to))
    return delay_environment


@pytest.fixture(scope="session")
def on_sqlite(delay_environment, tmp_path_factory):
    return engines.sqlite(delay_environment, tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="session")
def on_duckdb(delay_environment, tmp_path_factory):
    database = engines.duckdb(delay_environment, tmp_path_factory.mktemp("duckdb"))
    with database.keeper:
        yield database


@pytest.fixture(scope="session")
def on_postgres(delay_environment, postgres):
    return engines.postgres(delay_environment, postgres)


@pytest.fixture(scope="session")
def on_mariadb(delay_environment, mariadb):
    return engines.mariadb(delay_environment, mariadb)


@pytest.fixture(scope="session")
def on_spark(offline):
    with SparkServer(engines.SESSION_ZONE) as server:
        yield warehouses.spark(offline, server)


@pytest.fixture(scope="session")
def on_databricks(offline, on_spark):
    return warehouses.databricks(offline, on_spark)


@pytest.fixture(scope="session")
def on_trino(offline):
    warehouses.require("trino")
    with TrinoServer() as server:
        yield warehouses.trino(offline, server)


@pytest.fixture(scope="session")
def on_clickhouse(offline, tmp_path_factory):
    database = warehouses.clickhouse(offline, tmp_path_factory.mktemp("clickhouse"))
    yield database
    database.keeper.close()


@pytest.fixture(scope="session")
def on_snowflake(offline):
    with warehouses.snowflake(offline) as database:
        yield database


@pytest.fixture(scope="session")
def on_bigquery(offline):
    return warehouses.bigquery(offline)


WAREHOUSES = ["clickhouse", "snowflake", "bigquery", "trino", "spark"]


@pytest.fixture(
    params=[
        "sqlite",
        "duckdb",
        "postgres",
        "mariadb",
        *(pytest.param(n, marks=pytest.mark.engines) for n in WAREHOUSES),
    ]
)
def database(request):
    return request.getfixturevalue(f"on_{request.param}")
