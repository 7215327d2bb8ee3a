"""The hook that runs standard SQL on a connection."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, cast

from airflow.providers.common.sql.operators.sql import BaseSQLOperator
from airflow.sdk import BaseHook

_BIGQUERY = ("airflow.providers.google.cloud.hooks.bigquery", "BigQueryHook", {"use_legacy_sql": False})
# By connection type, where Airflow's own choice runs no SQL, or not the standard kind.
_SQL_HOOKS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "databricks": ("airflow.providers.databricks.hooks.databricks_sql", "DatabricksSqlHook", {}),
    "gcpbigquery": _BIGQUERY,
    "google_cloud_platform": _BIGQUERY,
}


def sql_hook(conn_id: str, hook_params: Mapping[str, Any] | None = None) -> BaseHook:
    params = dict(hook_params or {})  # A copy, as Airflow adds the connection's extras to it.
    conn_type = BaseHook.get_connection(conn_id).conn_type
    if conn_type not in _SQL_HOOKS:
        return BaseSQLOperator.get_hook(conn_id, params)
    module, name, fixed = _SQL_HOOKS[conn_type]
    hook_class = getattr(import_module(module), name)
    return cast("BaseHook", hook_class(**{hook_class.conn_name_attr: conn_id, **params, **fixed}))
