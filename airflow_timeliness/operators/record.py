"""Records deliveries: as a task of its own, or as a callback of the profiling task."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_timeliness.common.names import checked_name
from airflow_timeliness.operators.links import SourceLink

if TYPE_CHECKING:
    from airflow.sdk import Context

# As a DAG's last task, a recorder decides the colour of the run. Most other rules would run it after a failure, and
# all_success skips it as soon as one task before it is skipped, even if another then fails.
_TRIGGER_RULE = "none_failed_min_one_success"
_NOT_GIVEN: Any = object()
# Airflow kills a callback after 20 seconds.
_CALLBACK_TIMEOUT = 8


class RecordDeliveryOperator(BaseOperator):
    """Record that the task before this one saw a source's rows.

    :param source: The source's name. (templated)
    :param rows: How many rows it saw: a number, its text or a one-cell SQL result. Zero is no delivery. (templated)
    :param skip_with_upstream: Skip if any task before it was skipped, as under the trigger rule ``all_success``.
    """

    template_fields: Sequence[str] = ("source", "rows")
    operator_extra_links = (SourceLink(),)
    ui_color = "#d9f0e3"

    def __init__(
        self, *, source: str, rows: Any = _NOT_GIVEN, skip_with_upstream: bool | None = None, **kwargs: Any
    ) -> None:
        kwargs = _with_safe_trigger_rule(kwargs | {"skip_with_upstream": skip_with_upstream})
        skip_with_upstream = kwargs.pop("skip_with_upstream")
        super().__init__(**kwargs)
        self.skip_with_upstream = skip_with_upstream
        self.source = source
        self.expects_rows = rows is not _NOT_GIVEN
        self.rows = rows if self.expects_rows else None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return super().partial(**_with_safe_trigger_rule(kwargs))

    def execute(self, context: Context) -> dict[str, Any] | None:
        from airflow_timeliness.common.row_count import row_count
        from airflow_timeliness.hooks.timeliness import TimelinessHook

        if self.skip_with_upstream and (skipped := self._skipped_upstream(context)):
            raise AirflowSkipException(f"{', '.join(skipped)} was skipped, so nothing was delivered.")
        try:
            source = checked_name(self.source)
            rows = row_count(self.rows) if self.expects_rows else None
        except ValueError as error:
            raise AirflowFailException(str(error)) from None
        if rows == 0:
            no_delivery(self, f"Zero rows of {source} were seen, which is no delivery.")
            return None
        return TimelinessHook().record(source, context, rows=rows).model_dump(mode="json")

    def _skipped_upstream(self, context: Context) -> list[str]:
        names = sorted(self.upstream_task_ids)
        if len(names) < 2:
            return []  # The trigger rule has seen to that.
        ti = context["ti"]
        states = ti.get_task_states(dag_id=ti.dag_id, task_ids=names, run_ids=[ti.run_id]).get(ti.run_id, {})

        def states_of(name: str) -> set[str]:
            # A mapped task's instances are listed as name_index. In a mapped group, only this task's index matters.
            index = str(ti.map_index) if self.get_closest_mapped_task_group() else r"\d+"
            keys = [key for key in states if re.fullmatch(rf"{re.escape(name)}_{index}", key) and key not in names]
            return {states[key] for key in [name, *keys] if key in states}

        return [name for name in names if states_of(name) == {"skipped"}]


def no_delivery(task: BaseOperator, why: str) -> None:
    """Say so by skipping the task, unless that would also skip work that follows it."""
    if not task.downstream_task_ids:
        raise AirflowSkipException(why)
    task.log.warning("%s", why)


def _with_safe_trigger_rule(arguments: dict[str, Any]) -> dict[str, Any]:
    """Naming a rule here keeps the DAG's ``default_args`` from supplying one."""
    trigger_rule = arguments.get("trigger_rule", "all_success")
    if trigger_rule not in ("all_success", _TRIGGER_RULE):
        raise ValueError(
            f"With trigger_rule={trigger_rule} a recorder would run after a profiling task that did not succeed. "
            f"Use all_success or {_TRIGGER_RULE}, and give each profiling task a recorder of its own."
        )
    if arguments.get("skip_with_upstream") is None:
        arguments = arguments | {"skip_with_upstream": trigger_rule == "all_success"}
    return arguments | {"trigger_rule": _TRIGGER_RULE}


def record_delivery(source: str) -> Callable[[Context], None]:
    """Make an ``on_success_callback`` that records a delivery. Best effort: Airflow only logs a callback's errors.

    :param source: The source's name. (templated)
    """
    checked_name(source)

    def record(context: Context) -> None:
        from airflow_timeliness.hooks.timeliness import TimelinessHook

        # Not the task's own rendering, which would read a name such as "orders.sql" as a file.
        name = context["dag"].get_template_env(force_sandboxed=True).from_string(source).render(context)
        TimelinessHook(retry_timeout=_CALLBACK_TIMEOUT).record(name, context)

    return record
