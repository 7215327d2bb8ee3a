"""Reads and writes Airflow's table of Variables, which is not a public interface."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from airflow.models.crypto import get_fernet
from airflow.models.variable import Variable
from cryptography.fernet import InvalidToken
from sqlalchemy import Connection, Select, Table, bindparam, select

from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction, batches

_variable = cast(Table, Variable.__table__)


def variables_query(prefix: str) -> Select[str, str | None]:
    return select(_variable.c.key, _variable.c.val).where(_variable.c.key.startswith(prefix, autoescape=True))


def stored_variables(db: Connection, prefix: str) -> dict[str, str]:
    """Key and stored, possibly encrypted, value. MySQL and SQLite also give keys whose prefix differs in case."""
    return {key: value or "" for key, value in db.execute(variables_query(prefix)).all()}


_VARIABLE = select(_variable.c.key, _variable.c.val, _variable.c.is_encrypted).where(
    _variable.c.key == bindparam("key")
)


def variable_row(db: Connection, key: str, *, lock: bool = False) -> AnyRow | None:
    """MySQL compares keys loosely, so check the row's ``key``: it may differ in case or accents."""
    return db.execute(_VARIABLE.with_for_update() if lock else _VARIABLE, {"key": key}).first()


def variable_rows(db: Connection, keys: Sequence[str]) -> Iterator[AnyRow]:
    query = select(_variable.c.key, _variable.c.val, _variable.c.is_encrypted)
    for batch in batches(keys):
        yield from db.execute(query.where(_variable.c.key.in_(batch)))


def decrypted(row: AnyRow) -> str | None:
    """None if this process does not have the Fernet key."""
    if not row.is_encrypted or not row.val:
        return str(row.val or "")
    fernet = get_fernet()
    try:
        return fernet.decrypt(row.val.encode()).decode() if fernet.is_encrypted else None
    except InvalidToken:
        return None


def write_variable(tx: Transaction, key: str, text: str, *, exists: bool) -> None:
    fernet = get_fernet()
    values = {"val": fernet.encrypt(text.encode()).decode(), "is_encrypted": fernet.is_encrypted}
    if exists:
        tx.db.execute(_variable.update().where(_variable.c.key == key).values(values))
    else:
        tx.insert_first(_variable, key=key, **values)


def delete_variable(db: Connection, key: str) -> None:
    if (row := variable_row(db, key, lock=True)) and row.key == key:
        db.execute(_variable.delete().where(_variable.c.key == key))
