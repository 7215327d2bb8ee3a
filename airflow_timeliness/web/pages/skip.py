"""Declaring a skip, for a source or a tag, and cancelling one."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel

from airflow_timeliness.ledger.db.transactions import Ledger
from airflow_timeliness.ledger.errors import Conflict, LedgerError
from airflow_timeliness.ledger.sources import skips
from airflow_timeliness.ledger.views.overview import Selection, get_detail, get_overview, source_names
from airflow_timeliness.ledger.views.preview import next_deadlines
from airflow_timeliness.ledger.views.status import get_status
from airflow_timeliness.web.access import EDITORS_ONLY, EditorRights, TheLedger
from airflow_timeliness.web.pages.page import Page, ThePage
from airflow_timeliness.web.parameters import Id, Name, Text, moment

_TAGGED_SHOWN = 10

router = APIRouter()


class SkipForm(BaseModel):
    extent: Literal["next", "span"] = "next"
    start: str = ""
    end: str = ""
    reason: str = ""
    deadline: datetime | None = None
    """The pending one, as the form showed it."""


@router.get("/skip", dependencies=[EDITORS_ONLY])
def skip_page(page: ThePage, ledger: TheLedger, name: Name = "", tag: Text = None) -> Response:
    return _form(page, ledger, name, tag, SkipForm())


@router.post("/skip")
def declare_skip(
    page: ThePage,
    ledger: TheLedger,
    rights: EditorRights,
    form: Annotated[SkipForm, Form()],
    name: Name = "",
    tag: Text = None,
) -> Response:
    by = rights.require_all(source_names(ledger, Selection(tag=tag))) if tag else rights.require(name)
    try:
        start = end = None
        if form.extent == "span":
            start, end = moment(form.start, page.zone), moment(form.end, page.zone, end_of_day=True)
            if end is None:
                raise LedgerError("Say until when nothing is coming.")
        elif form.deadline and form.deadline != get_status(ledger, name).deadline:
            raise Conflict(
                "Nothing was skipped: a delivery, another skip or a change of the rule has moved the deadline since "
                "you opened this page. The one now pending is shown below."
            )
        declare = skips.skip_tag if tag else skips.skip_source
        declare(ledger, tag or name, by=by, reason=form.reason.strip(), start=start, end=end)
    except LedgerError as error:
        return _form(page, ledger, name, tag, form, error)
    return page.after("skipped", tag=tag) if tag else page.after("skipped", "source", name=name)


def _form(
    page: Page, ledger: Ledger, name: str, tag: str | None, form: SkipForm, problem: LedgerError | None = None
) -> Response:
    return page.render(
        "skip.html",
        409 if isinstance(problem, Conflict) else 400 if problem else 200,
        form=form,
        problem=problem,
        longest_reason=skips.MAX_REASON_CHARS,
        tag=tag,
        tagged=get_overview(ledger, Selection(tag=tag), limit=_TAGGED_SHOWN) if tag else None,
        source=None if tag else get_detail(ledger, name),
        deadlines=[] if tag else next_deadlines(ledger, name),
    )


@router.post("/cancel-skip")
def cancel_skip(page: ThePage, ledger: TheLedger, rights: EditorRights, id: Id) -> Response:
    return page.after("cancelled", "source", name=skips.cancel_skip(ledger, id, by=rights.require_for_skip(id)).source)
