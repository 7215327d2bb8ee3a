"""The button on a task that leads to its source's page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow.sdk import BaseOperator, BaseOperatorLink

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey


class SourceLink(BaseOperatorLink):
    name = "Timeliness"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        from airflow_timeliness.common import addresses

        named = getattr(operator, "source", None) or getattr(operator, "sources", None)
        source = named[0] if isinstance(named, list | tuple) and len(named) == 1 else named
        url = addresses.source_url(source.strip()) if isinstance(source, str) else addresses.overview_url()
        return addresses.as_seen_from_the_ui(url)
