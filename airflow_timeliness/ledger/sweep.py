"""The monitor's round: follow changed rules, record asset events, claim what is overdue, drop what is too old."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain

from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from airflow_timeliness.ledger.airflow import variables
from airflow_timeliness.ledger.airflow.secrets_backend import NoAnswer
from airflow_timeliness.ledger.airflow.variables import Origin
from airflow_timeliness.ledger.alerts.claim import claim, claimable
from airflow_timeliness.ledger.alerts.monitors import note_sweep
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.retention import prune
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, batches, reads
from airflow_timeliness.ledger.deliveries import assets
from airflow_timeliness.ledger.sources.rulebook import refresh_rule
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.protocol import Sweep, SweepReport

log = logging.getLogger(__name__)

# For each kind of work that goes source by source, so that thousands of new rules do not hold up an alert.
_TIME_BUDGET = timedelta(seconds=8)
_source = tables.source.c
_monitor = tables.monitor.c


@dataclass
class _Progress:
    left_over: set[str] = field(default_factory=set)
    failures: list[str] = field(default_factory=list)


def sweep(ledger: Ledger, request: Sweep) -> SweepReport:
    # Taken before the events are read: a deadline that passes during the sweep may have an event that it missed.
    now = ledger.clock()
    urgent = claimable(ledger, now)
    progress = _Progress()

    changed, backend_cursor = _changed_in_backend(ledger, request.monitor, urgent)
    _for_each(ledger, refresh_rule, {*changed, *_changed_in_listing(ledger)}, urgent, progress)
    _for_each(ledger, assets.record_events_of, assets.sources_with_new_events(ledger, now), urgent, progress)
    _for_each(ledger, assets.report_unknown_asset, assets.sources_left_unwatched(ledger, now), urgent, progress)

    ids = [id_ for name, id_ in claimable(ledger, now).items() if name not in progress.left_over]
    claimed = sum(claim(ledger, batch, now) for batch in batches(ids))
    complete = not progress.left_over and not progress.failures
    note_sweep(ledger, request, now, backend_cursor, complete=complete)
    prune(ledger)
    return SweepReport(
        claimed=claimed,
        overdue=_count_overdue(ledger, now),
        unsent=health(ledger).unsent_alerts,
        finished=not progress.left_over,
        failures=progress.failures,
    )


def _for_each(
    ledger: Ledger,
    verb: Callable[[Ledger, str], None],
    names: Iterable[str],
    urgent: Collection[str],
    progress: _Progress,
) -> None:
    give_up = ledger.clock() + _TIME_BUDGET
    for name in sorted(names, key=lambda name: (name not in urgent, name)):
        if ledger.clock() > give_up:
            progress.left_over.add(name)
            continue
        try:
            verb(ledger, name)
        except OperationalError:
            raise
        except Exception as error:
            # One source must not cost the others their alerts. The monitor's task fails over it once they are sent.
            log.exception("Could not bring the source %r up to date", name)
            progress.failures.append(f"{name}: {type(error).__name__}; see the API server's log")


@reads
def _changed_in_listing(tx: Transaction) -> list[str]:
    checksum = variables.checksum(tx)
    if checksum and checksum == tx.ledger.rules_in_step:
        return []
    rows = tx.db.execute(select(_source.name, _source.variable_fingerprint)).all()
    seen: dict[str, str | None] = dict(rows)
    listed = variables.fingerprints(tx, seen)
    changed = {name for name in chain(seen, listed) if seen.get(name) != listed.get(name)}
    if changed and tx.ledger.secrets_backend:
        changed -= set(tx.db.scalars(select(_source.name).where(_source.variable_origin == Origin.BACKEND.value)))
    # Taken twice, as what was read in between may be newer than the first.
    if not changed and checksum == variables.checksum(tx):
        tx.ledger.rules_in_step = checksum
    return list(changed)


def _changed_in_backend(ledger: Ledger, monitor: str, urgent: Collection[str]) -> tuple[list[str], int]:
    """A backend answers one name at a time: ask for the urgent ones, and for the others in turn while time lasts."""
    if ledger.secrets_backend is None:
        return [], 0
    cursor, sources = _backend_queue(ledger, monitor)
    give_up = ledger.clock() + _TIME_BUDGET
    changed = []
    for id_, name, origin, fingerprint in sorted(sources, key=lambda s: (s[1] not in urgent, s[0] <= cursor, s[0])):
        if ledger.clock() > give_up:
            break
        cursor = cursor if name in urgent else id_
        try:
            found = variables.in_backend(ledger, name)
        except NoAnswer:
            continue
        if found.fingerprint != fingerprint if found else origin == Origin.BACKEND:
            changed.append(name)
    return changed, cursor


@reads
def _backend_queue(tx: Transaction, monitor: str) -> tuple[int, list[tuple[int, str, str | None, str | None]]]:
    cursor = tx.db.scalar(select(_monitor.backend_cursor).where(_monitor.dag_id == monitor))
    rows = tx.db.execute(select(_source.id, _source.name, _source.variable_origin, _source.variable_fingerprint))
    return cursor or 0, [tuple(row) for row in rows]


@reads
def _count_overdue(tx: Transaction, now: datetime) -> int:
    return tx.db.scalar(select(func.count()).where(_source.deadline < now)) or 0
