"""What the ledger refuses, in words for the user."""

from __future__ import annotations


class LedgerError(Exception):
    """The request cannot be carried out as it stands."""


class NotFound(LedgerError):
    pass


class Conflict(LedgerError):
    """Someone else changed the same thing first."""


class NotMigrated(LedgerError):
    def __init__(self) -> None:
        super().__init__("The tables of Timeliness are missing or out of date. Run `airflow db migrate`.")
