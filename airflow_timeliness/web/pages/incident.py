"""One incident: its cause, and what that holds up."""

from __future__ import annotations

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.ledger.views.incident_rows import list_incident_rows
from airflow_timeliness.ledger.views.incidents import get_incident
from airflow_timeliness.ledger.views.lineage import incident_picture
from airflow_timeliness.ledger.views.selection import Selection
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.pages.drawing import Drawing
from airflow_timeliness.web.pages.page import ThePage
from airflow_timeliness.web.parameters import PAGE_SIZE, Id, Offset

router = APIRouter()


@router.get("/incident")
def incident_page(page: ThePage, ledger: TheLedger, id: Id, offset: Offset = 0) -> Response:
    incident = get_incident(ledger, id)
    if offset >= len(incident.members):
        return RedirectResponse(page.here(offset=None))
    rows = list_incident_rows(ledger, Selection(incident=id), fewest_sources=1, may_change=page.may_change)
    return page.render(
        "incident.html",
        incident=incident,
        open_row=next(iter(rows), None),
        members=sorted(incident.members, key=lambda member: (member.left_at is not None, member.joined_at)),
        drawing=Drawing(incident_picture(ledger, id)),
        offset=offset,
        limit=PAGE_SIZE,
        now=ledger.clock(),
        health=health(ledger),
    )
