"""What an API server sets up as it starts. Whatever goes wrong here, Airflow starts."""

from __future__ import annotations

import logging
from collections.abc import Callable
from threading import Event, Thread

from airflow import settings
from airflow.configuration import conf
from sqlalchemy.orm import Session

from airflow_timeliness.ledger.airflow.task_token import ensure_token
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db_manager import TimelinessDBManager

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 2
_RETRY_SECONDS = 30


class StartUp:
    def __init__(self) -> None:
        self.tables_note: str | None = None
        """Why the tables are not ready, where running ``airflow db migrate`` is not the answer."""
        self._stopped = Event()

    def begin(self) -> None:
        """Works in the background, but waits a moment, so that a usual start is ready for its first request."""
        for step in (ensure_token, self._prepare_tables):
            thread = Thread(target=self._until_done, args=[step], name="timeliness-start-up", daemon=True)
            thread.start()
            thread.join(_HEAD_START_SECONDS)

    def stop(self) -> None:
        self._stopped.set()

    def _until_done(self, step: Callable[[], object]) -> None:
        while not self._stopped.is_set():
            try:
                step()
                return
            except Exception:
                log.exception("Timeliness could not be set up. It tries again in %s seconds.", _RETRY_SECONDS)
                self._stopped.wait(_RETRY_SECONDS)

    def _prepare_tables(self) -> None:
        with Session(settings.get_engine()) as session:
            manager = TimelinessDBManager(session)  # type: ignore[no-untyped-call]
            revision = manager.revision()
            if manager.is_from_later_release():
                self.tables_note = "The tables of Timeliness are from a later release. Install that release again."
            elif revision is None:
                self._migrate(manager, "created")
            elif revision != tables.REVISION and conf.getboolean("timeliness", "auto_migrate", fallback=False):
                self._migrate(manager, "upgraded")

    def _migrate(self, manager: TimelinessDBManager, done: str) -> None:
        self.tables_note = f"The tables of Timeliness are being {done}. Try again shortly."
        try:
            manager.upgradedb()
        except Exception:
            self.tables_note = f"The tables of Timeliness could not be {done}. The API server's log says why."
            raise
        self.tables_note = None
