"""Delay-count results, as the pages of a source and of a delivery show them."""

from __future__ import annotations

from datetime import tzinfo
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from airflow_timeliness.ledger.checks.failures import dismiss_failure
from airflow_timeliness.ledger.checks.result import WORST_FIRST, CheckResult
from airflow_timeliness.ledger.views.checks import Check, Checks
from airflow_timeliness.ledger.views.history import Delivery
from airflow_timeliness.web.access import EditorRights, TheLedger
from airflow_timeliness.web.pages.check_charts import GapAxis, RunBar, run_bars
from airflow_timeliness.web.pages.page import ThePage
from airflow_timeliness.web.parameters import Name

router = APIRouter()


class ShownCheck(NamedTuple):
    result: CheckResult
    axis: GapAxis
    bars: list[RunBar]
    check: Check | None = None


def checks_of_source(checks: Checks, zone: tzinfo) -> list[ShownCheck]:
    return [ShownCheck(one.result, GapAxis(one.result, zone), run_bars(one.runs), one) for one in checks.worst]


def checks_of_delivery(delivery: Delivery, zone: tzinfo) -> list[ShownCheck]:
    results = sorted(map(CheckResult.read, delivery.checks or []), key=lambda one: WORST_FIRST.index(one.status))
    return [ShownCheck(result, GapAxis(result, zone), []) for result in results]


@router.post("/dismiss-check")
def dismiss_check(
    page: ThePage, ledger: TheLedger, rights: EditorRights, name: Name, key: Annotated[str, Query(max_length=32)]
) -> Response:
    dismiss_failure(ledger, name, key, by=rights.require(name))
    return page.after("dismissed", "source", name=name)
