"""Answers the ledger's errors with a status and a sentence."""

from __future__ import annotations

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from airflow_timeliness.ledger.errors import Conflict, LedgerError, NotFound, NotMigrated

log = logging.getLogger(__name__)

_STATUS = {NotFound: 404, Conflict: 409, NotMigrated: 503}


def add_error_handlers(app: FastAPI) -> None:
    app.add_exception_handler(LedgerError, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)
    for outage in (OperationalError, InterfaceError, PoolTimeoutError):
        app.add_exception_handler(outage, _database_down)


def _refused(_: Request, error: Exception) -> JSONResponse:
    status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 400)
    return JSONResponse({"detail": str(error)}, status)


def _malformed(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    problems = [
        f"{problem['loc'][-1]!a}: {problem['msg'].removeprefix('Value error, ')}" for problem in error.errors()[:5]
    ]
    return JSONResponse({"detail": " ".join(problems)}, 422)


def _database_down(_: Request, error: Exception) -> JSONResponse:
    log.error("The metadata database failed", exc_info=error)
    return JSONResponse({"detail": "The metadata database does not answer. Try again."}, 503)
