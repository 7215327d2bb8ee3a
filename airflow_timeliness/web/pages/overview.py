"""Every source, worst first."""

from __future__ import annotations

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from airflow_timeliness.ledger.views.coverage import get_coverage
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.ledger.views.incident_rows import list_incident_rows
from airflow_timeliness.ledger.views.overview import get_overview
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.pages.page import PageAsOf
from airflow_timeliness.web.parameters import PAGE_SIZE, Limit, Offset, Selected, StatusFilter

router = APIRouter()


@router.get("/")
def overview_page(
    page: PageAsOf,
    ledger: TheLedger,
    selection: Selected,
    status: StatusFilter = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Response:
    # Whoever searches, or picks a status or an incident, is after single sources.
    folds = not (page.as_of or status or selection.search or selection.incident)
    incidents = list_incident_rows(ledger, selection, may_change=page.may_change) if folds else []
    folded = [incident.id for incident in incidents]
    found = get_overview(
        ledger, selection, severity=status, as_of=page.as_of, limit=limit, offset=offset, folded=folded
    )
    if offset and not found.sources:
        return RedirectResponse(page.here(offset=None))
    is_empty_install = not (page.request.query_params or any(found.counts.values()))
    if is_empty_install and get_coverage(ledger, limit=0).total_entries:
        return RedirectResponse(page.url("coverage"))
    return page.render(
        "overview.html",
        overview=found,
        incidents=[] if offset else incidents,
        selection=selection,
        severity=status,
        limit=limit,
        offset=offset,
        health=health(ledger),
    )
