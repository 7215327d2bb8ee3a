"""What differs between engines, one file for each."""

from __future__ import annotations

from airflow_timeliness.delay.dialects.base import Dialect, Engine
from airflow_timeliness.delay.dialects.bigquery import BigQuery
from airflow_timeliness.delay.dialects.clickhouse import ClickHouse
from airflow_timeliness.delay.dialects.databricks import Databricks
from airflow_timeliness.delay.dialects.duckdb import DuckDB
from airflow_timeliness.delay.dialects.mysql import MySQL
from airflow_timeliness.delay.dialects.oracle import Oracle
from airflow_timeliness.delay.dialects.postgres import Postgres
from airflow_timeliness.delay.dialects.redshift import Redshift
from airflow_timeliness.delay.dialects.snowflake import Snowflake
from airflow_timeliness.delay.dialects.spark import Spark
from airflow_timeliness.delay.dialects.sql_server import SqlServer
from airflow_timeliness.delay.dialects.sqlite import SQLite
from airflow_timeliness.delay.dialects.trino import Athena, Trino
from airflow_timeliness.sql.session import Session

# By the hook's type and not its `dialect_name`, since type codes are the driver's: ODBC to PostgreSQL streams.
_BY_CONN_TYPE: dict[str, list[type[Dialect]]] = {
    "athena": [Athena],
    "clickhouse": [ClickHouse],
    "databricks": [Databricks],
    "duckdb": [DuckDB],
    "gcpbigquery": [BigQuery],
    "hiveserver2": [Spark],
    "mssql": [SqlServer],
    "mysql": [MySQL],
    "oracle": [Oracle],
    "postgres": [Postgres, Redshift],
    "redshift": [Redshift],
    "snowflake": [Snowflake],
    "sqlite": [SQLite],
    "trino": [Trino],
}


def engine_for(session: Session) -> Engine:
    """The dialect behind a session, or else an engine of which nothing is assumed."""
    dialects = _BY_CONN_TYPE.get(session.conn_type, [])
    engine = next((dialect(session) for dialect in dialects if dialect.answers(session)), Engine(session))
    session.begin(engine.opening)
    return engine
