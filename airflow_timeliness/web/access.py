"""Who may call a route."""

from __future__ import annotations

from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import VariableDetails
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_asset
from airflow.configuration import conf
from airflow.models.variable import Variable
from fastapi import Depends, Header, HTTPException

from airflow_timeliness.common.addresses import CONNECTION_ID
from airflow_timeliness.common.names import variable_key
from airflow_timeliness.ledger.airflow.task_token import TaskToken
from airflow_timeliness.ledger.db.transactions import Ledger, airflow_ledger

_task_token = TaskToken()


async def the_ledger() -> Ledger:
    return airflow_ledger()


def from_a_task(authorization: Annotated[str, Header(include_in_schema=False)] = "") -> None:
    if not _task_token.accepts(authorization.removeprefix("Bearer ")):
        detail = f"The token is missing or wrong. Tasks read it from the password of the Connection {CONNECTION_ID}."
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})


def may_edit(user: BaseUser, source: str | None = None) -> bool:
    """Whoever may change Variables may change rules and skips.

    Airflow's ``requires_access_variable`` asks the same, but with teams it takes the body of a form for JSON.
    """
    details = VariableDetails()
    if source is not None:
        key = variable_key(source)
        has_teams = conf.getboolean("core", "multi_team", fallback=False)
        details = VariableDetails(key=key, team_name=Variable.get_team_name(key) if has_teams else None)
    return get_auth_manager().is_authorized_variable(method="PUT", details=details, user=user)


def editor_name(user: BaseUser, source: str | None = None) -> str:
    if not may_edit(user, source):
        raise HTTPException(403, "This needs the permission to edit Variables, which the roles Op and Admin have.")
    return user.get_name()[:250]


def _editor(user: GetUserDep) -> str:
    return editor_name(user)


VIEWERS_ONLY = Depends(requires_access_asset("GET"))
EDITORS_ONLY = Depends(_editor)

TheLedger = Annotated[Ledger, Depends(the_ledger)]
Editor = Annotated[str, EDITORS_ONLY]
"""The name of a user who may change Variables."""
