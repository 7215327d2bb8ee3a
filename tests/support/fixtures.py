"""Fixtures that several test folders share."""

from importlib.util import find_spec

import pytest

from tests.support.servers import MariaDB, Postgres, unavailable


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    if not find_spec("MySQLdb"):
        unavailable("the MySQL driver (the `mysql` extra) is not installed")
    with MariaDB() as server:
        yield server
