"""Open and past alerts, acknowledging one, and retrying or discarding its messages."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse

from airflow_timeliness.ledger.alerts import set_aside
from airflow_timeliness.ledger.alerts.acknowledge import acknowledge
from airflow_timeliness.ledger.alerts.listing import list_alerts
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.web.access import EditorRights, TheLedger
from airflow_timeliness.web.pages.page import Page, PageAsOf, ThePage
from airflow_timeliness.web.parameters import PAGE_SIZE, Before, Id, Name, Text

_IS_OPEN = {"open": True, "past": False, "all": None, "set_aside": None}

router = APIRouter()


@router.get("/alerts")
def alerts_page(
    page: PageAsOf,
    ledger: TheLedger,
    name: Name = "",
    show: Literal["open", "past", "all", "set_aside"] = "open",
    message: Id | None = None,
    before: Before = None,
) -> Response:
    found = list_alerts(
        ledger,
        name or None,
        is_open=_IS_OPEN[show],
        set_aside=show == "set_aside",
        sent_with=message,
        as_of=page.as_of,
        before=before,
        limit=PAGE_SIZE + 1,
    )
    return page.render(
        "alerts.html",
        alerts=found[:PAGE_SIZE],
        has_older=len(found) > PAGE_SIZE,
        before=before,
        name=name,
        show=show,
        of_message=message,
        now=page.as_of or ledger.clock(),
        health=health(ledger),
    )


@router.post("/acknowledge")
def acknowledge_alert(
    page: ThePage, ledger: TheLedger, rights: EditorRights, id: Id, back: Annotated[str, Form()] = ""
) -> Response:
    acknowledge(ledger, id, by=rights.require_for_alert(id), may_change=rights.may_change)
    return _back_to(back, page, "acknowledged")


@router.post("/messages")
def retry_or_discard(
    page: ThePage,
    ledger: TheLedger,
    rights: EditorRights,
    action: Annotated[Literal["retry", "discard"], Form()],
    id: Id | None = None,
    channel: Text = None,
    back: Annotated[str, Form()] = "",
) -> Response:
    messages = set_aside.failing_messages(ledger, id, channel)
    set_aside.ACTIONS[action](ledger, messages, by=rights.require_all(message.source for message in messages))
    return _back_to(back, page, "retried" if action == "retry" else "discarded")


def _back_to(back: str, page: Page, done: str) -> Response:
    if not back.startswith(f"{page.root}/"):
        return page.after(done, "alerts")
    return RedirectResponse(f"{back}{'&' if '?' in back else '?'}done={done}", 303)
