"""Does a sweep's work source by source, so that no source can cost another its alert, or keep it waiting."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, is_database_trouble, writes
from airflow_timeliness.ledger.sources.lock import Busy, locked, never_waiting
from airflow_timeliness.ledger.sources.problems import Problem, clear_problem, report_problem, sources_with

log = logging.getLogger(__name__)

Result = TypeVar("Result")

TIME_BUDGET = timedelta(seconds=8)
"""For each kind of work, so that thousands of new rules do not hold up an alert."""


@dataclass
class OneByOne:
    ledger: Ledger
    urgent: Collection[str]
    """These go first."""
    left_over: set[str] = field(default_factory=set)
    """Time ran out before their turn."""
    busy: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)
    """The kind of error, by source. Its text may hold a rule or SQL, so that goes to the log alone."""
    failed_steps: dict[str, str] = field(default_factory=dict)

    def is_unfinished(self, name: str) -> bool:
        """Whether work on the source is still to be done, so that it is too early to call it late."""
        return name in self.left_over or name in self.busy

    def run(self, verb: Callable[[Ledger, str], object], names: Iterable[str], budget: timedelta = TIME_BUDGET) -> None:
        give_up = self.ledger.clock() + budget
        waiting = sorted(names, key=lambda name: (name not in self.urgent, name))
        # A delivery holds its source for some milliseconds, so most that were busy are free at the second try.
        for _ in range(2):
            waiting = [name for name in waiting if not self._attempt(verb, name, self.ledger.clock() > give_up)]
        self.busy.update(waiting)

    def _attempt(self, verb: Callable[[Ledger, str], object], name: str, is_out_of_time: bool) -> bool:
        """Returns False if the source was busy."""
        if is_out_of_time:
            self.left_over.add(name)
            return True
        try:
            with never_waiting():
                verb(self.ledger, name)
        except Busy:
            return False
        except Exception as error:
            if is_database_trouble(error):
                raise
            log.exception("Could not bring the source %r up to date", name)
            self.failures.setdefault(name, type(error).__name__)
        return True

    def step(self, what: str, action: Callable[[], Result], otherwise: Result) -> Result:
        """For work that belongs to no one source. If it fails, the sweep goes on without it, and says so."""
        try:
            return action()
        except Exception as error:
            if is_database_trouble(error):
                raise
            log.exception("%s failed", what)
            self.failed_steps[what] = type(error).__name__
            return otherwise

    def failures_in_words(self) -> list[str]:
        return [
            f"{what}: {error}; see the API server's log" for what, error in (self.failures | self.failed_steps).items()
        ]

    def report_failures(self) -> None:
        """Raise the new ones, and clear those that are over. Whatever failed is tried again by every sweep."""
        known = sources_with(self.ledger, Problem.FAILURE)
        mended = {name for name in known - self.failures.keys() if not self.is_unfinished(name)}
        new = self.failures.keys() - known
        self.run(lambda ledger, name: _note_failure(ledger, name, self.failures.get(name)), mended | new)


@writes
def _note_failure(tx: Transaction, name: str, error: str | None) -> None:
    with locked(tx, name, create=error is not None) as source:
        if error is None:
            clear_problem(source, Problem.FAILURE)
        else:
            text = (
                f"Checking it fails with {error}, so a missed deadline may go unnoticed. The API server's log has the "
                "details. Save its rule again or, failing that, delete the source."
            )
            report_problem(source, Problem.FAILURE, text)
