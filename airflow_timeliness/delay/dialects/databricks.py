"""Databricks, whose SQL is Spark's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from airflow_timeliness.delay.dialects.spark import Spark
from airflow_timeliness.sql.session import Session


class Databricks(Spark):
    name = "Databricks"
    opening: ClassVar[Sequence[str]] = ()  # A SQL warehouse refuses the Thrift server's settings.

    @classmethod
    def answers(cls, session: Session) -> bool:
        return True
