"""The SLA report for a period."""

from __future__ import annotations

from datetime import timedelta

from fastapi import APIRouter, Response

from airflow_timeliness.ledger.views.report import get_report
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.pages.page import ThePage
from airflow_timeliness.web.parameters import PAGE_SIZE, Limit, Offset, Selected, Text, period

router = APIRouter()


@router.get("/report")
def report_page(
    page: ThePage,
    ledger: TheLedger,
    selection: Selected,
    start: Text = None,
    end: Text = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Response:
    """The period is in whole days of the reader's zone."""
    now = ledger.clock()
    today = now.astimezone(page.zone).date()
    end_of_last_month = today.replace(day=1) - timedelta(1)
    presets = {f"{days} days": (today - timedelta(days - 1), today) for days in (7, 30, 90)}
    presets["Last month"] = (end_of_last_month.replace(day=1), end_of_last_month)
    if not start and not end:
        start = presets["30 days"][0].isoformat()
    report = get_report(ledger, *period(start, end, now, page.zone), selection)
    return page.render("report.html", report=report, selection=selection, presets=presets, limit=limit, offset=offset)
