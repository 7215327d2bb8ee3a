"""The rule editor: a form per mode, or the Variable's text."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import FormData

from airflow_timeliness.common.names import checked_name, variable_key
from airflow_timeliness.ledger.airflow.variables import Origin
from airflow_timeliness.ledger.db.transactions import Ledger
from airflow_timeliness.ledger.errors import Conflict, LedgerError
from airflow_timeliness.ledger.sources.rulebook import RuleText, get_rule, set_rule
from airflow_timeliness.ledger.views.preview import preview_rule
from airflow_timeliness.rules.models import Learned
from airflow_timeliness.rules.parsing import RuleError, parse_rule
from airflow_timeliness.web.access import EditorRights, TheLedger
from airflow_timeliness.web.pages import rule_form
from airflow_timeliness.web.pages.page import Page, ThePage
from airflow_timeliness.web.parameters import Name

router = APIRouter()


@dataclass
class _Draft:
    name: str
    is_new: bool
    version: str
    values: rule_form.Values | None
    """None while it is edited as text."""
    typed: str = ""
    problems: dict[str, str] = field(default_factory=dict)
    """By key. ``name`` is the source's name, and the empty key is the rule as a whole."""

    def text(self) -> str:
        """Raises a ``RuleError``. Typed text is kept as it is, with its comments."""
        if self.values is None:
            parse_rule(self.typed)
            return self.typed
        return json.dumps(parse_rule(rule_form.keys_of(self.values)).as_mapping(), ensure_ascii=False)


@router.get("/rule")
def rule_page(page: ThePage, ledger: TheLedger, name: Name = "", view: Literal["form", "text"] = "form") -> Response:
    """Without a name, for a new source."""
    stored = get_rule(ledger, name) if name else RuleText(None, None, "none")
    draft = _Draft(name, not name, stored.version, None, stored.text or "")
    try:
        rule = parse_rule(draft.typed) if stored.origin else Learned()
    except RuleError:
        # No form can hold a text that is not a rule.
        return _editor(page, ledger, draft, stored)
    if not name:
        rule = parse_rule({"mode": "daily", "time": "06:00", "timezone": str(page.zone)})
    draft.typed = draft.typed or json.dumps(rule.as_mapping())
    draft.values = rule_form.values_of(rule) if view == "form" else None
    return _editor(page, ledger, draft, stored)


async def _form(request: Request) -> FormData:
    return await request.form(max_files=0)


@router.post("/rule")
def submit_rule(
    page: ThePage, ledger: TheLedger, rights: EditorRights, form: Annotated[FormData, Depends(_form)], name: Name = ""
) -> Response:
    """Saves only for the button that says so. The others show the draft again, with its preview."""
    values = None if "text" in form else rule_form.submitted_values(form)
    typed_name, version, typed = (rule_form.typed_text(form, key) for key in ("name", "version", "text"))
    draft = _Draft(name or typed_name, not name, version, values, typed)
    if form.get("action") != "save":
        if form.get("action") == "switch_view":
            _switch_view(draft)
        return _editor(page, ledger, draft)

    try:
        draft.name = checked_name(draft.name)
    except ValueError as error:
        draft.problems["name"] = str(error) if draft.name.strip() else "A source needs a name."
        return _editor(page, ledger, draft, status=422)
    try:
        set_rule(ledger, draft.name, draft.text(), by=rights.require(draft.name), replaces=draft.version)
    except Conflict:
        theirs = get_rule(ledger, draft.name)
        # Having been shown the other text, the user may replace it by saving again.
        draft.is_new, draft.version = False, theirs.version
        return _editor(page, ledger, draft, status=409, theirs=theirs)
    except RuleError as error:
        draft.problems = error.problems
        return _editor(page, ledger, draft, status=422)
    except LedgerError as error:
        draft.problems[""] = str(error)
        return _editor(page, ledger, draft, status=400)
    return page.after("saved", "source", name=draft.name)


def _switch_view(draft: _Draft) -> None:
    """What has been entered goes along. A text that is no rule stays text, beside its error."""
    if draft.values is None:
        with suppress(RuleError):
            draft.values = rule_form.values_of(parse_rule(draft.typed))
        return
    keys = rule_form.keys_of(draft.values)
    with suppress(RuleError):
        keys = parse_rule(keys).as_mapping()
    draft.values, draft.typed = None, json.dumps(keys, ensure_ascii=False, indent=2)


def _editor(
    page: Page,
    ledger: Ledger,
    draft: _Draft,
    stored: RuleText | None = None,
    *,
    status: int = 200,
    theirs: RuleText | None = None,
) -> Response:
    try:
        preview = preview_rule(ledger, draft.name.strip(), draft.text())
    except RuleError as error:
        preview = None
        draft.problems |= error.problems
    kept_elsewhere = stored.origin if stored and stored.origin != Origin.DATABASE else None
    return page.render(
        "rule.html",
        status,
        draft=draft,
        variable=variable_key(draft.name or "<name>"),
        preview=preview,
        theirs=theirs,
        kept_elsewhere=kept_elsewhere,
        is_read_only=bool(kept_elsewhere) or not (page.may_edit if draft.is_new else page.may_change(draft.name)),
        modes=rule_form.MODE_LABELS,
        sections=rule_form.SECTIONS,
        field_keys=["name", *(one.key for one in rule_form.FIELDS if draft.values)],
        now=ledger.clock(),
    )
