"""Answers an error with a status and a sentence: as a page where one was asked for, and otherwise as JSON."""

from __future__ import annotations

import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from airflow_timeliness.ledger.errors import Conflict, LedgerError, NotFound, NotMigrated
from airflow_timeliness.rules.parsing import RuleError
from airflow_timeliness.web.pages.page import Page

log = logging.getLogger(__name__)

_STATUS = {NotFound: 404, Conflict: 409}
_TITLES = {403: "Not allowed", 404: "Not found", 409: "Changed by someone else", 503: "Timeliness is not available"}
_NOT_PAGES = ("/api/", "/tasks/", "/static/", "/health")


def add_error_handlers(app: FastAPI) -> None:
    app.add_exception_handler(HTTPException, _http_error)
    app.add_exception_handler(LedgerError, _ledger_error)
    app.add_exception_handler(NotMigrated, _tables_not_ready)
    app.add_exception_handler(RuleError, _bad_rule)
    app.add_exception_handler(RequestValidationError, _malformed)
    for outage in (OperationalError, InterfaceError, PoolTimeoutError):
        app.add_exception_handler(outage, _database_down)


def _wants_page(request: Request) -> bool:
    return not request.scope["path"].removeprefix(request.scope["root_path"]).startswith(_NOT_PAGES)


def _answer(request: Request, status: int, detail: str, **more: object) -> Response:
    if _wants_page(request):
        title = _TITLES.get(status, "That did not work")
        page: Page = getattr(request.state, "page", None) or Page(request)
        return page.render("error.html", status=status, title=title, detail=detail)
    return JSONResponse({"detail": detail, **more}, status)


def _http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    # Airflow answers 403 to a token that it cannot verify, such as one from before its key was changed.
    if _wants_page(request) and (error.status_code == 401 or error.detail == "Invalid JWT token"):
        if request.method == "GET":
            return RedirectResponse(Page(request).login_url)
        return _answer(request, 401, "Your login has ended, so nothing was changed.")
    response = _answer(request, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


def _ledger_error(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 400)
    return _answer(request, status, str(error))


def _tables_not_ready(request: Request, error: Exception) -> Response:
    return _answer(request, 503, request.app.state.start_up.tables_note or str(error))


def _bad_rule(request: Request, error: Exception) -> Response:
    assert isinstance(error, RuleError)
    return _answer(request, 422, str(error), problems=error.problems)


def _malformed(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = [
        f"{problem['loc'][-1]!a}: {problem['msg'].removeprefix('Value error, ')}" for problem in error.errors()[:5]
    ]
    return _answer(request, 422, " ".join(problems))


def _database_down(request: Request, error: Exception) -> Response:
    log.error("The metadata database failed", exc_info=error)
    return _answer(request, 503, "The metadata database does not answer. Try again.")
