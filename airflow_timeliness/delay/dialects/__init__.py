"""What differs between engines, one file for each."""

from __future__ import annotations

from airflow_timeliness.delay.dialects.base import Dialect, Engine
from airflow_timeliness.delay.dialects.duckdb import DuckDB
from airflow_timeliness.delay.dialects.mysql import MySQL
from airflow_timeliness.delay.dialects.postgres import Postgres
from airflow_timeliness.delay.dialects.spark import Spark
from airflow_timeliness.delay.dialects.sqlite import SQLite
from airflow_timeliness.sql.session import Session

# By the hook's type and not its `dialect_name`, since type codes are the driver's: ODBC to PostgreSQL streams.
_BY_CONN_TYPE: dict[str, type[Dialect]] = {
    "duckdb": DuckDB,
    "hiveserver2": Spark,
    "mysql": MySQL,
    "postgres": Postgres,
    "sqlite": SQLite,
}


def engine_for(session: Session) -> Engine:
    """The tested dialect behind a session, or else an engine of which nothing is assumed."""
    dialect = _BY_CONN_TYPE.get(getattr(session.hook, "conn_type", ""))
    engine = dialect(session) if dialect and dialect.answers(session) else Engine(session)
    session.begin(engine.opening)
    return engine
