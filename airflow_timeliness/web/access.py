"""Who may call a route."""

from __future__ import annotations

from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_variable
from fastapi import Depends, Header, HTTPException

from airflow_timeliness.addresses import CONNECTION_ID
from airflow_timeliness.ledger.store import Ledger, airflow_ledger
from airflow_timeliness.ledger.task_token import TaskToken

_task_token = TaskToken()


async def the_ledger() -> Ledger:
    return airflow_ledger()


def from_a_task(authorization: Annotated[str, Header(include_in_schema=False)] = "") -> None:
    if not _task_token.accepts(authorization.removeprefix("Bearer ")):
        detail = f"The token is missing or wrong. Tasks read it from the password of the Connection {CONNECTION_ID}."
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})


async def _editor(user: GetUserDep, _: Annotated[None, Depends(requires_access_variable("PUT"))]) -> str:
    return user.get_name()


TheLedger = Annotated[Ledger, Depends(the_ledger)]
Editor = Annotated[str, Depends(_editor)]
"""The name of a user who may change Variables."""
