import pytest

from tests.delay import engines
from tests.delay.spark_server import SparkServer


@pytest.fixture(scope="session")
def delay_environment():
    with pytest.MonkeyPatch.context() as environment:
        yield environment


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
def on_spark(delay_environment):
    with SparkServer(engines.SESSION_ZONE) as server:
        yield engines.spark(delay_environment, server)


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mariadb", pytest.param("spark", marks=pytest.mark.spark)])
def database(request):
    return request.getfixturevalue(f"on_{request.param}")
