"""Lets one process at a time change the tables: ``airflow db migrate``, or any of several API servers."""

from __future__ import annotations

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Engine, func, select

_NAME = "timeliness_migration"
_ONE_DAY_IN_SECONDS = 86_400


@contextmanager
def migration_lock(engine: Engine) -> Iterator[None]:
    """Waits for its turn. The lock goes with the process that holds it.

    It is not Airflow's own migration lock, as ``airflow db migrate`` would fail after two seconds of waiting for that.
    """
    if engine.dialect.name == "sqlite":
        with Path(f"{engine.url.database}-{_NAME}").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    with engine.begin() as db:
        if engine.dialect.name == "postgresql":
            # A lock of the transaction, unlike one of the session, also holds behind PgBouncer.
            db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            db.execute(select(func.pg_advisory_xact_lock(zlib.crc32(_NAME.encode()))))
            yield
            return
        if not db.scalar(select(func.get_lock(_NAME, _ONE_DAY_IN_SECONDS))):
            raise TimeoutError("Another process is still changing the tables of Timeliness.")
        try:
            yield
        finally:
            db.execute(select(func.release_lock(_NAME)))
