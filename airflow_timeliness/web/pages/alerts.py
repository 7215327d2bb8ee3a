"""Open and past alerts, and acknowledging one."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse

from airflow_timeliness.ledger.alerts.listing import acknowledge, list_alerts
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.web.access import EditorRights, TheLedger
from airflow_timeliness.web.pages.page import PageAsOf, ThePage
from airflow_timeliness.web.parameters import PAGE_SIZE, Before, Id, Name

_IS_OPEN = {"open": True, "past": False, "all": None}

router = APIRouter()


@router.get("/alerts")
def alerts_page(
    page: PageAsOf,
    ledger: TheLedger,
    name: Name = "",
    show: Literal["open", "past", "all"] = "open",
    before: Before = None,
) -> Response:
    found = list_alerts(
        ledger, name or None, is_open=_IS_OPEN[show], as_of=page.as_of, before=before, limit=PAGE_SIZE + 1
    )
    return page.render(
        "alerts.html",
        alerts=found[:PAGE_SIZE],
        has_older=len(found) > PAGE_SIZE,
        before=before,
        name=name,
        show=show,
        now=page.as_of or ledger.clock(),
        health=health(ledger),
    )


@router.post("/acknowledge")
def acknowledge_alert(
    page: ThePage, ledger: TheLedger, rights: EditorRights, id: Id, back: Annotated[str, Form()] = ""
) -> Response:
    acknowledge(ledger, id, by=rights.require_for_alert(id))
    if not back.startswith(f"{page.root}/"):
        return page.after("acknowledged", "alerts")
    return RedirectResponse(f"{back}{'&' if '?' in back else '?'}done=acknowledged", 303)
