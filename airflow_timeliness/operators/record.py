"""Records deliveries: as a task of its own, or as a callback of the profiling task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_timeliness.names import checked_name
from airflow_timeliness.operators.links import SourceLink

if TYPE_CHECKING:
    from airflow.sdk import Context

# Under any other rule a recorder runs after a failure. It would record what never came and, as the DAG's last task,
# turn the failed run green.
_SAFE_TRIGGER_RULES = ("all_success", "none_failed_min_one_success")
_NOT_GIVEN: Any = object()
# Airflow kills a callback after 20 seconds.
_CALLBACK_PATIENCE = 8


class RecordDeliveryOperator(BaseOperator):
    """Record that the task before this one saw a source's rows.

    :param source: The source's name. (templated)
    :param rows: How many rows it saw: a number, its text or a one-cell SQL result. Zero is no delivery. (templated)
    """

    template_fields: Sequence[str] = ("source", "rows")
    operator_extra_links = (SourceLink(),)
    ui_color = "#d9f0e3"

    def __init__(self, *, source: str, rows: Any = _NOT_GIVEN, **kwargs: Any) -> None:
        super().__init__(**_with_safe_trigger_rule(kwargs))
        self.source = source
        self.expects_rows = rows is not _NOT_GIVEN
        self.rows = rows if self.expects_rows else None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return super().partial(**_with_safe_trigger_rule(kwargs))

    def execute(self, context: Context) -> dict[str, Any] | None:
        from airflow_timeliness.hooks.timeliness import TimelinessHook
        from airflow_timeliness.row_count import row_count

        try:
            source = checked_name(self.source)
            rows = row_count(self.rows) if self.expects_rows else None
        except ValueError as error:
            raise AirflowFailException(str(error)) from None
        if rows == 0:
            no_delivery(self, f"Zero rows of {source} were seen, which is no delivery.")
            return None
        return TimelinessHook().record(source, context, rows=rows).model_dump(mode="json")


def no_delivery(task: BaseOperator, why: str) -> None:
    """Say so by skipping the task, unless that would also skip work that follows it."""
    if not task.downstream_task_ids:
        raise AirflowSkipException(why)
    task.log.warning("%s", why)


def _with_safe_trigger_rule(arguments: dict[str, Any]) -> dict[str, Any]:
    """Naming a rule here keeps the DAG's ``default_args`` from supplying one."""
    trigger_rule = arguments.get("trigger_rule", _SAFE_TRIGGER_RULES[0])
    if trigger_rule not in _SAFE_TRIGGER_RULES:
        raise ValueError(
            f"With trigger_rule={trigger_rule} a recorder would run after a profiling task that did not succeed. "
            f"Use {' or '.join(_SAFE_TRIGGER_RULES)}, and give each profiling task a recorder of its own."
        )
    return arguments | {"trigger_rule": trigger_rule}


def record_delivery(source: str) -> Callable[[Context], None]:
    """Make an ``on_success_callback`` that records a delivery. Best effort: Airflow only logs a callback's errors.

    :param source: The source's name. (templated)
    """
    checked_name(source)

    def record(context: Context) -> None:
        from airflow_timeliness.hooks.timeliness import TimelinessHook

        # Not the task's own rendering, which would read a name such as "orders.sql" as a file.
        name = context["dag"].get_template_env(force_sandboxed=True).from_string(source).render(context)
        TimelinessHook(patience=_CALLBACK_PATIENCE).record(name, context)

    return record
