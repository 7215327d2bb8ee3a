"""The engines of `make test-engines`, each behind its provider's real hook. None of them leaves this machine."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.util import find_spec

from tests.delay.engines import SESSION_ZONE, Database, register
from tests.support.servers import unavailable


def require(*modules):
    for module in modules:
        if not find_spec(module):
            unavailable(f"{module} is not installed; run `make test-engines`")


def spark(environment, server):
    conn_id = register(environment, "delay_spark", conn_type="hiveserver2", host=server.host, port=server.port)
    types = {"local": "TIMESTAMP_NTZ", "instant": "TIMESTAMP", "text": "STRING"}
    return Database("spark", conn_id, types, "`", "default", "USING parquet", casts=True)


def databricks(environment, on_spark):
    """Where the hook would call Databricks' driver, it gets a connection to Spark."""
    require("databricks")

    def connect(host, http_path, token, **_):
        assert (host, http_path, token) == ("127.0.0.1", "/sql/1.0/warehouses/test", "token")
        return on_spark.hook().get_conn()

    environment.setattr("airflow.providers.databricks.hooks.databricks_sql.sql.connect", connect)
    connection = {"host": "127.0.0.1", "password": "token", "extra": {"http_path": "/sql/1.0/warehouses/test"}}
    return replace(on_spark, conn_id=register(environment, "delay_databricks", conn_type="databricks", **connection))


def trino(environment, server):
    address = {"host": server.host, "port": server.port, "login": "test", "schema": "default"}
    extra = {"catalog": "memory", "timezone": SESSION_ZONE}
    conn_id = register(environment, "delay_trino", conn_type="trino", extra=extra, **address)
    types = {"local": "TIMESTAMP(6)", "instant": "TIMESTAMP(6) WITH TIME ZONE"}
    return Database("trino", conn_id, types, schema="default", casts=True)


class ClickHouse(Database):
    def literal(self, value, kind):
        if isinstance(value, datetime) and "DateTime" in kind:
            utc = value.astimezone(UTC) if value.tzinfo else value
            return f"toDateTime64('{utc:%Y-%m-%d %H:%M:%S.%f}', 6, 'UTC')"
        return super().literal(value, kind)


def clickhouse(environment, folder):
    """All its timestamps are instants, so one in UTC stands for a time without a zone."""
    require("chdb", "clickhouse_connect")
    extra = {"client_kwargs": {"interface": "chdb", "path": str(folder)}}
    conn_id = register(environment, "delay_clickhouse", conn_type="clickhouse", extra=extra)
    types = {
        "local": "DateTime64(6, 'UTC')",
        "instant": f"DateTime64(6, '{SESSION_ZONE}')",
        "date": "Date",
        "integer": "Int64",
        "float": "Float64",
        "text": "String",
    }
    types = {kind: f"Nullable({name})" for kind, name in types.items()}
    options = "ENGINE = MergeTree ORDER BY tuple()"
    database = ClickHouse("clickhouse", conn_id, types, "`", "default", options, has_local_times=False)
    database.keeper = database.hook().get_conn()  # The engine stops with its last connection.
    return database


@contextmanager
def snowflake(environment):
    require("fakesnow")
    import fakesnow

    connection = {"login": "test", "password": "test", "schema": "public", "extra": {"database": "test"}}
    conn_id = register(environment, "delay_snowflake", conn_type="snowflake", **connection)
    with fakesnow.patch():
        yield Database("snowflake", conn_id, {"local": "TIMESTAMP_NTZ", "instant": "TIMESTAMP_TZ"}, schema="public")


@dataclass
class BigQuery(Database):
    service: object = None

    def create(self, name, definitions, rows):
        self.service.create(name, definitions, [f"STRUCT{row}" for row in rows])

    def literal(self, value, kind):
        return super().literal(value, kind).replace("\n", r"\n")


def bigquery(environment):
    require("zetasql", "googleapiclient")
    from airflow.providers.google.cloud.hooks import bigquery as hooks

    from tests.delay.servers.google_sql import GoogleSql

    service = GoogleSql(environment)
    environment.setattr(hooks, "build", lambda *_, **__: service)
    environment.setattr(hooks.BigQueryHook, "get_credentials_and_project_id", lambda _: (None, service.project))
    environment.setattr(hooks.BigQueryHook, "_authorize", lambda _: None)
    environment.setattr(hooks.BigQueryHook, "insert_job", staticmethod(service.insert_job))
    conn_id = register(environment, "delay_bigquery", conn_type="gcpbigquery")
    types = {"local": "DATETIME", "instant": "TIMESTAMP", "text": "STRING", "float": "FLOAT64", "decimal": "NUMERIC"}
    types |= {"integer": "INT64", "INT": "INT64"}
    return BigQuery(
        "bigquery", conn_id, types, "`", f"{service.project}.{service.dataset}", casts=True, service=service
    )
