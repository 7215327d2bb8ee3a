"""Each engine behind its Airflow hook, with a way to make small tables.

Every session is in a zone with daylight saving, so that a count which depends on the session's zone goes wrong.
"""

import json
import subprocess
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import count

from airflow.providers.common.sql.hooks.sql import DbApiHook

from airflow_timeliness.sql.hooks import sql_hook
from tests.delay.servers.translated import TranslatedConnection
from tests.support.servers import program

SESSION_ZONE = "Europe/Berlin"
_numbers = count(1)


@dataclass
class Database:
    name: str
    conn_id: str
    types: dict = field(default_factory=dict)
    quote: str = '"'
    schema: str = "main"
    table_options: str = ""
    casts: bool = False
    """Whether an INSERT needs each value in its column's type."""
    has_local_times: bool = True

    @property
    def seeds(self):
        """How many random tables a test has time for."""
        return {"spark": 2, "trino": 3}.get(self.name, 6)

    def hook(self):
        return sql_hook(self.conn_id)

    def execute(self, *statements):
        with closing(self.hook().get_conn()) as connection:
            cursor = connection if self.name == "duckdb" else connection.cursor()
            for statement in statements:
                cursor.execute(statement)
                if self.name == "trino":
                    cursor.fetchall()  # A statement runs as its result is read.
            if self.name != "spark":
                connection.commit()

    def quoted(self, name):
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote

    def table(self, columns, rows, name=None):
        """Make a table from {name: type} and rows of Python values, and return its name."""
        name = name or f"events_{next(_numbers)}"
        types = [{**STANDARD_TYPES, **self.types}.get(kind, kind) for kind in columns.values()]
        definitions = ", ".join(f"{self.quoted(column)} {kind}" for column, kind in zip(columns, types, strict=True))
        self.create(name, definitions, [f"({', '.join(map(self.literal, row, types))})" for row in rows])
        return name

    def create(self, name, definitions, rows):
        statements = ["SET time_zone = '+00:00'"] if self.name == "mariadb" else []
        statements.append(f"CREATE TABLE {self.quoted(name)} ({definitions}) {self.table_options}")
        self.execute(*statements, *([f"INSERT INTO {self.quoted(name)} VALUES {', '.join(rows)}"] if rows else []))

    def literal(self, value, kind):
        if isinstance(value, datetime) and value.tzinfo and self.name == "mariadb":
            value = value.astimezone(UTC).replace(tzinfo=None)
        if value is None:
            written = "NULL"
        elif isinstance(value, str | date):
            written = "'" + str(value).replace("'", "''") + "'"
        else:
            written = str(value)
        return f"CAST({written} AS {kind})" if self.casts else written


STANDARD_TYPES = {
    "date": "DATE",
    "integer": "BIGINT",
    "decimal": "DECIMAL(22, 6)",
    "float": "DOUBLE",
    "text": "VARCHAR(200)",
}


class PlainHook(DbApiHook):
    """The least that a provider's hook can be. It stands for every engine that has no dialect."""

    conn_name_attr = "plain_conn_id"
    conn_type = "plain"

    def __init__(self, connect):
        super().__init__()
        self.get_conn = connect

    dialect_name = "default"
    escape_word_format = '"{}"'


def register(environment, conn_id, **connection):
    environment.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))
    return conn_id


def sqlite(environment, folder):
    conn_id = register(environment, "delay_sqlite", conn_type="sqlite", host=str(folder / "delay.sqlite"))
    return Database("sqlite", conn_id, {"local": "TEXT", "instant": "TEXT", "date": "TEXT"})


def duckdb(environment, folder):
    conn_id = register(environment, "delay_duckdb", conn_type="duckdb", host=str(folder / "delay.duckdb"))
    database = Database("duckdb", conn_id, {"local": "TIMESTAMP", "instant": "TIMESTAMPTZ"})
    # Held open, since the setting lasts as long as the database does, and opening it is slow.
    database.keeper = database.hook().get_conn()
    database.keeper.execute(f"SET GLOBAL TimeZone = '{SESSION_ZONE}'")
    return database


def postgres(environment, server):
    name = server.create_database()
    server.execute(f"ALTER DATABASE {name} SET timezone = '{SESSION_ZONE}'")
    server.execute(f"ALTER DATABASE {name} SET datestyle = 'ISO, DMY'")
    address = {"host": server.host, "port": server.port, "login": server.user, "schema": name}
    conn_id = register(environment, "delay_postgres", conn_type="postgres", **address)
    types = {"local": "TIMESTAMP", "instant": "TIMESTAMPTZ", "float": "DOUBLE PRECISION"}
    return Database("postgres", conn_id, types, schema="public")


def mariadb(environment, server):
    zone = subprocess.run(
        [program("mariadb-tzinfo-to-sql"), f"/usr/share/zoneinfo/{SESSION_ZONE}", SESSION_ZONE],
        capture_output=True,
        text=True,
        check=True,
    )
    server.execute(f"USE mysql; {zone.stdout}")
    name = server.create_database()
    address = {"host": server.host, "port": server.port, "login": server.user, "schema": name}
    extra = {"init_command": f"SET time_zone = '{SESSION_ZONE}'"}
    conn_id = register(environment, "delay_mariadb", conn_type="mysql", extra=extra, **address)
    return Database("mariadb", conn_id, {"local": "DATETIME(6)", "instant": "TIMESTAMP(6)"}, "`", name)


def translated(on_duckdb, name):
    conn_type, dialect = {"Redshift": ("redshift",) * 2, "SQL Server": ("mssql", "tsql"), "Oracle": ("oracle",) * 2}[
        name
    ]
    hook = PlainHook(lambda: TranslatedConnection(on_duckdb.keeper.cursor(), dialect))
    hook.conn_type = conn_type
    return hook
