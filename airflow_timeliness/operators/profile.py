"""A profiling task and a recorder in one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from airflow.providers.common.sql.operators.sql import BaseSQLOperator
from airflow.sdk.exceptions import AirflowFailException

from airflow_timeliness.common.names import checked_name
from airflow_timeliness.operators.links import SourceLink
from airflow_timeliness.operators.record import no_delivery

if TYPE_CHECKING:
    from airflow.sdk import Context


class ProfileTableOperator(BaseSQLOperator):
    """Count a table's rows, and record a delivery if there are any. The count goes to XCom.

    :param conn_id: Any SQL connection. (templated)
    :param table: ``table`` or ``schema.table``. (templated)
    :param filter: A SQL condition, such as ``"day = '{{ ds }}'"``. (templated)
    :param source: The source's name; by default, the table's. (templated)
    :param require_change: It is a delivery only if the count differs from that of this task's last delivery.
    :param time_field: It is a delivery only if this column's newest value differs. The count then has no say.
    """

    template_fields: Sequence[str] = ("table", "filter", "source", "time_field", *BaseSQLOperator.template_fields)
    operator_extra_links = (SourceLink(),)
    ui_color = "#d9f0e3"

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        filter: str | None = None,
        source: str | None = None,
        require_change: bool = False,
        time_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, **kwargs)
        self.table = table
        self.filter = filter
        self.source = table if source is None else source
        self.require_change = require_change
        self.time_field = time_field

    def execute(self, context: Context) -> int:
        from airflow_timeliness.hooks.timeliness import TimelinessHook

        source = checked_name(self.source)
        rows, newest = self._profile()
        if not rows:
            no_delivery(self, f"Zero rows of {source} were seen, which is no delivery.")
            return 0
        version = None
        if self.time_field:
            if newest is None:
                raise AirflowFailException(f"{self.time_field} is NULL in every row, so a change cannot be seen.")
            version = f"newest value {newest}"[:250]
        elif self.require_change:
            version = f"count of {rows}"
        receipt = TimelinessHook().record(source, context, rows=rows, data_version=version)
        if receipt.unchanged:
            since = receipt.delivered_at.isoformat(timespec="seconds")
            no_delivery(self, f"{source} has had the same {version} since {since}, which is no delivery.")
        return rows

    def _profile(self) -> tuple[int, object]:
        from airflow_timeliness.sql.errors import CheckError
        from airflow_timeliness.sql.session import Session
        from airflow_timeliness.sql.table import Table

        with closing(Session(self.get_db_hook())) as session:
            try:
                table = Table(session, self.table, [self.filter] if self.filter and self.filter.strip() else [])
                newest = f", MAX({table.column(self.time_field).sql}) AS newest" if self.time_field else ""
            except CheckError as error:
                raise AirflowFailException(str(error)) from None
            sql = f"SELECT COUNT(*) AS row_count{newest} {table.rows()}"
            self.log.info("Running %s", sql)
            [row] = session.rows(sql)
        return int(row[0]), row[1] if self.time_field else None
