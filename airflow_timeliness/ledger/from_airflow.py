"""The two parts of a sweep that bring in what Airflow knows: one before the claims, and one after."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_timeliness.ledger.db.transactions import Ledger
from airflow_timeliness.ledger.deliveries.following import read_on
from airflow_timeliness.ledger.deliveries.noticing import notice, unread_sources
from airflow_timeliness.ledger.deliveries.past import give_past, lacking_past
from airflow_timeliness.ledger.deliveries.unknown_targets import check_target, targets_to_check
from airflow_timeliness.ledger.discovery.newcomers import newcomers, welcome_newcomers
from airflow_timeliness.ledger.discovery.survey import survey
from airflow_timeliness.ledger.sources.one_by_one import OneByOne
from airflow_timeliness.ledger.sources.rulebook import refresh_lent_keys


def read_airflow(work: OneByOne, monitor: str, due: Mapping[str, int]) -> None:
    """Afterwards each source that is due either has all its deliveries and its right rule, or is left over."""
    ledger = work.ledger

    def read(ledger: Ledger, name: str) -> None:
        if not read_on(ledger, name):
            work.left_over.add(name)

    unfollowed = work.step("Looking for new runs and events", lambda: notice(ledger, due.values()), None)
    _apply_policies(work, monitor, unfollowed or set())
    if due:
        work.run(give_past, due.keys() & lacking_past(ledger))
    work.run(read, {*unread_sources(ledger), *(due if unfollowed is None else ())})
    work.run(check_target, work.step("Checking what rules follow", lambda: targets_to_check(ledger, due), []))


def take_in_newcomers(work: OneByOne, monitor: str, *, has_alerts_to_send: bool) -> None:
    """Alerts go out when the sweep ends, so a sweep that has raised any leaves this to the next."""
    if waiting := newcomers(work.ledger):
        if has_alerts_to_send:
            work.left_over.update(waiting)
        else:
            welcome_newcomers(work, survey_again=lambda: _apply_policies(work, monitor, set()))


def _apply_policies(work: OneByOne, monitor: str, unfollowed_assets: set[int]) -> None:
    changed: list[str] = work.step("Applying the policies", lambda: survey(work.ledger, monitor, unfollowed_assets), [])
    work.run(refresh_lent_keys, changed)
