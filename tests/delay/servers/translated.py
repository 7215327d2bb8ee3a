"""Stands in for an engine that cannot run here: sqlglot reads the SQL in its dialect, and DuckDB runs the translation.

That tries the syntax and the arithmetic. What the engine's functions and drivers do is taken from their documentation.
"""

import re
from types import SimpleNamespace

import sqlglot

DUCKDB_TYPES = ["TIMESTAMP WITH TIME ZONE", "TIMESTAMP", "DATE", "BIGINT", "DOUBLE", "DECIMAL", "VARCHAR"]
TYPE_CODES = {
    "redshift": [1184, 1114, 1082, 20, 701, 1700, 1043],
    "tsql": ["datetimeoffset(7)", "datetime2(7)", "date", "bigint", "float", "decimal(22,6)", "varchar(200)"],
    "oracle": [
        SimpleNamespace(name=f"DB_TYPE_{name}")
        for name in ["TIMESTAMP_TZ", "TIMESTAMP", "DATE", "NUMBER", "BINARY_DOUBLE", "NUMBER", "VARCHAR"]
    ],
}
# What sqlglot leaves as it is.
DEFINITIONS = """
CREATE TEMP MACRO SYS_EXTRACT_UTC(instant) AS timezone('UTC', instant);
CREATE TEMP MACRO SWITCHOFFSET(instant, utc) AS timezone('UTC', instant);
CREATE TEMP MACRO version() AS 'PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.77467';
CREATE TEMP VIEW dual AS SELECT 'X';
"""


class TranslatedConnection:
    def __init__(self, duckdb, dialect):
        self.duckdb, self.dialect = duckdb, dialect
        duckdb.execute(DEFINITIONS)
        self.close = duckdb.close

    def cursor(self):
        return TranslatedCursor(self.duckdb, self.dialect)


class TranslatedCursor:
    def __init__(self, duckdb, dialect):
        self.duckdb, self.dialect = duckdb, dialect

    def execute(self, sql):
        described = re.fullmatch(r"EXEC sp_describe_first_result_set N'(.*)'", sql, re.DOTALL)
        [sql] = sqlglot.transpile(described[1].replace("''", "'") if described else sql, self.dialect, "duckdb")
        if self.dialect == "oracle":
            # There, seconds have their fraction, a DATE has a time of day, and a literal with an offset is an instant.
            sql = re.sub(r"EXTRACT\(SECOND FROM", "0.000001 * EXTRACT(MICROSECOND FROM", sql)
            sql = re.sub(r"CAST\((STRPTIME\([^)]*\)) AS DATE\)", r"\1", sql)
            sql = re.sub(r"STRPTIME\(('[^']*) \+00:00', '[^']*'\)", r"TIMESTAMPTZ \1+00'", sql)
            sql = re.sub(r"STRPTIME\(('[^']*'), '[^']*'\)", r"TIMESTAMP \1", sql)
        result = self.duckdb.execute(sql)
        codes = dict(zip(DUCKDB_TYPES, TYPE_CODES[self.dialect], strict=True))
        self.description = [(name, codes.get(str(kind).partition("(")[0])) for name, kind, *_ in result.description]
        self.rows = (
            [(False, 1, name, True, 0, code) for name, code in self.description] if described else result.fetchall()
        )

    def fetchmany(self, size):
        chunk, self.rows = self.rows[:size], self.rows[size:]
        return chunk

    def fetchall(self):
        return self.fetchmany(len(self.rows))
