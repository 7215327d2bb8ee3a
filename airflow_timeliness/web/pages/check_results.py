"""A delivery's delay-count results, as a page shows them."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from airflow_timeliness.ledger.views.history import Delivery

_WORST_FIRST = ("fail", "warn", "pass")


class Gap(BaseModel):
    length: str
    previous_time: str
    time: str
    partition: dict[str, Any] = {}
    order_value: Any = None


class CheckResult(BaseModel):
    name: str
    status: Literal["fail", "warn", "pass"]
    table: str = ""
    time_field: str = ""
    max_interval: str = ""
    count: int | None = None
    rows: int | None = None
    null_times: int | None = None
    largest_gaps: list[Gap] = []
    error: str | None = None


def check_results(delivery: Delivery) -> list[CheckResult]:
    """Worst first."""
    return sorted(map(_result, delivery.checks or []), key=lambda result: _WORST_FIRST.index(result.status))


def _result(sent: dict[str, Any]) -> CheckResult:
    """The ledger stores whatever a task sent, and a worker may run another release."""
    try:
        return CheckResult.model_validate(sent)
    except ValidationError:
        return CheckResult(name=str(sent.get("name", "")), status="warn", error="The result is in an unknown format.")
