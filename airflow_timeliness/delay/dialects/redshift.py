"""Amazon Redshift."""

from __future__ import annotations

from airflow_timeliness.delay.dialects.base import Dialect, Kind
from airflow_timeliness.delay.dialects.postgres import Postgres
from airflow_timeliness.sql.session import Session


class Redshift(Dialect):
    name = "Redshift"
    kinds = Postgres.kinds
    float_type = "DOUBLE PRECISION"

    @classmethod
    def answers(cls, session: Session) -> bool:
        return "Redshift" in str(session.rows("SELECT version()")[0][0])

    def instant_literal(self, utc_text: str) -> str:
        return f"CAST('{utc_text}+00' AS TIMESTAMPTZ)"

    def micros(self, time: str, kind: Kind) -> str:
        # DATEDIFF takes no TIMESTAMPTZ.
        local = f"{time} AT TIME ZONE 'UTC'" if kind is Kind.INSTANT else f"CAST({time} AS TIMESTAMP)"
        return f"DATEDIFF(microsecond, CAST('1970-01-01' AS TIMESTAMP), {local})"
