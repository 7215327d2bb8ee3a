"""Makes the sources that the survey has queued, and gives each source that follows something its past."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import ColumnElement, select

from airflow_timeliness.common.text import digest
from airflow_timeliness.ledger.airflow.timetables import zone_of
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.past import LACKING_PAST, give_past, lacking_past, take_past
from airflow_timeliness.ledger.discovery.estate import Hindrance
from airflow_timeliness.ledger.discovery.readiness import readiness
from airflow_timeliness.ledger.discovery.survey import is_surveyed
from airflow_timeliness.ledger.sources.lending import Stage, policies_in_force, remember, subject_of
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.one_by_one import OneByOne
from airflow_timeliness.ledger.sources.rulebook import follow_variable
from airflow_timeliness.rules.targets import AssetTarget, DagTarget

TIME_BUDGET = timedelta(seconds=5)
MOST_PER_SWEEP = 500

_discovery = tables.discovery.c
_QUEUED = select(_discovery.name).where(_discovery.stage == Stage.QUEUED.value)
SOME_NEWCOMERS = _QUEUED.union_all(LACKING_PAST).limit(MOST_PER_SWEEP)


def welcome_newcomers(work: OneByOne, survey_again: Callable[[], object]) -> None:
    """DAGs come last, as one needs no source if its outlet has got one."""
    ledger, give_up = work.ledger, work.ledger.clock() + TIME_BUDGET

    def finishes(verb: Callable[[Ledger, str], None], names: list[str]) -> bool:
        work.run(verb, names[:MOST_PER_SWEEP], give_up - ledger.clock())
        work.left_over.update(names[MOST_PER_SWEEP:])
        return work.left_over.isdisjoint(names)

    if finishes(give_past, lacking_past(ledger)) and finishes(_welcome, _queued(ledger, _discovery.asset.is_not(None))):
        survey_again()
        # Another monitor may be at the survey, or still at an asset.
        is_settled, dags = is_surveyed(ledger), _queued(ledger, _discovery.asset.is_(None))
        if is_settled:
            finishes(_welcome, dags)
        else:
            work.left_over.update(dags)


@reads
def newcomers(tx: Transaction) -> list[str]:
    """Some of those that are queued or lack their past."""
    return list(tx.db.scalars(SOME_NEWCOMERS))


@reads
def _queued(tx: Transaction, which: ColumnElement[bool]) -> list[str]:
    return list(tx.db.scalars(_QUEUED.where(which).order_by(_discovery.id).limit(MOST_PER_SWEEP + 1)))


@writes
def _welcome(tx: Transaction, name: str) -> None:
    """Make its source, or let it wait for its next delivery."""
    this = (_discovery.name_digest == digest(name), _discovery.stage == Stage.QUEUED.value)
    found = tx.db.execute(select(tables.discovery).where(*this).with_for_update(skip_locked=True)).first()
    if found is None:
        return
    target = DagTarget(found.dag_id) if found.dag_id else AssetTarget(found.asset)
    is_named = policies_in_force(tx).names(subject_of(found))
    ready = readiness(tx, target, waits_after=found.waits_for_delivery_after, is_named=is_named)
    if ready.hindrance:
        waits_after = None if ready.hindrance is Hindrance.FEW_DATES else ready.last_delivered_at
        remember(tx, name, Stage.WAITING, waits_for_delivery_after=waits_after)
        return
    zone = zone_of(tx.db, ready.dag_ids)
    remember(tx, name, Stage.WATCHED, waits_for_delivery_after=None, **zone._asdict())
    with locked(tx, name, create=True) as source:
        follow_variable(source, sweeping=True, lent_keys_changed=True)
        take_past(source)
