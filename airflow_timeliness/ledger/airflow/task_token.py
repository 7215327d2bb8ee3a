"""The token with which tasks record and monitor. It is the password of an Airflow Connection."""

from __future__ import annotations

import secrets
import time

from airflow.models.connection import Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from airflow_timeliness.common.addresses import CONNECTION_ID

_REMEMBER_SECONDS = 10


class TaskToken:
    """Remembers the token briefly. A new one works at once, and the old one stops within seconds."""

    def __init__(self) -> None:
        self._token = ""
        self._read_at = 0.0

    def accepts(self, offered: str) -> bool:
        if time.monotonic() - self._read_at > _REMEMBER_SECONDS or not self._is(offered):
            self._token, self._read_at = ensure_token(), time.monotonic()
        return self._is(offered)

    def _is(self, offered: str) -> bool:
        return bool(self._token) and secrets.compare_digest(self._token.encode(), offered.encode())


def ensure_token() -> str:
    """Read the token. Where the Connection is missing or has no password, give it a random one first."""
    if token := _token():
        return token
    try:
        with create_session(scoped=False) as session:
            connection = session.scalar(select(Connection).where(Connection.conn_id == CONNECTION_ID).with_for_update())
            if connection is None:
                description = "Lets tasks reach Timeliness. Delete it to get a new token."
                connection = Connection(conn_id=CONNECTION_ID, conn_type="generic", description=description)
                session.add(connection)
            connection.password = connection.password or secrets.token_urlsafe(32)
    except IntegrityError:
        pass  # Another API server made it in the same moment.
    return _token()


def _token() -> str:
    try:
        return Connection.get_connection_from_secrets(CONNECTION_ID).password or ""
    except AirflowNotFoundException:
        return ""
