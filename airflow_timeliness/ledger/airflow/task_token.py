"""The token with which tasks record and monitor. It is the password of an Airflow Connection."""

from __future__ import annotations

import logging
import secrets
import time
from typing import cast

from airflow.models.connection import Connection
from airflow.models.crypto import get_fernet
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.utils.session import create_session
from cryptography.fernet import InvalidToken
from sqlalchemy import Table, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from airflow_timeliness.common.addresses import CONNECTION_ID

log = logging.getLogger(__name__)

_REMEMBER_SECONDS = 10
# The table, as Airflow's model cannot even load a row that it cannot decrypt.
_connection = cast(Table, Connection.__table__)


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
    """Read the token. Where it is missing, or the Fernet key has changed, make a random one first."""
    if token := _token():
        return token
    try:
        with create_session(scoped=False) as session:
            _renew(session)
    except IntegrityError:
        pass  # Another API server made it in the same moment.
    return _token()


def _renew(session: Session) -> None:
    fernet, ours = get_fernet(), _connection.c.conn_id == CONNECTION_ID
    token = {
        "password": fernet.encrypt(secrets.token_urlsafe(32).encode()).decode(),
        "is_encrypted": fernet.is_encrypted,
    }
    row = session.execute(select(_connection).where(ours).with_for_update()).first()
    if row is None:
        description = "Lets tasks reach Timeliness. Delete it to get a new token."
        new = {"conn_id": CONNECTION_ID, "conn_type": "generic", "description": description}
        session.execute(_connection.insert().values(new | token))
        return
    if not row.password or (row.is_encrypted and not _can_decrypt(row.password)):
        log.warning("The Connection %s has no password that can be read. It gets a new one.", CONNECTION_ID)
        session.execute(_connection.update().where(ours).values(token))
    if row.extra and row.is_extra_encrypted and not _can_decrypt(row.extra):
        # Nothing of ours is in it, but it would keep tasks from reading the rest.
        session.execute(_connection.update().where(ours).values(extra=None, is_extra_encrypted=False))


def _can_decrypt(text: str) -> bool:
    fernet = get_fernet()
    try:
        fernet.decrypt(text.encode())
    except InvalidToken:
        return False
    return fernet.is_encrypted


def _token() -> str:
    try:
        return Connection.get_connection_from_secrets(CONNECTION_ID).password or ""
    except AirflowNotFoundException:
        return ""
