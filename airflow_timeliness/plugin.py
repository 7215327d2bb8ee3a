"""The plugin. The scheduler, the DAG processor and workers load it too, so it imports nothing until it must."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from airflow_timeliness.addresses import URL_PREFIX


class TimelinessPlugin(AirflowPlugin):
    name = "timeliness"

    @cached_property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        from airflow_timeliness.web.app import create_app

        return [{"name": "Timeliness", "url_prefix": URL_PREFIX, "app": create_app()}]
