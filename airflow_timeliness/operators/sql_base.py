"""What the operators that read a table share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.providers.common.sql.operators.sql import BaseSQLOperator

if TYPE_CHECKING:
    from airflow.sdk import BaseHook


class SqlOperator(BaseSQLOperator):
    """A ``common.sql`` operator that also works on Databricks and BigQuery connections."""

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> BaseHook:
        from airflow_timeliness.sql.hooks import sql_hook

        return sql_hook(conn_id, hook_params)
