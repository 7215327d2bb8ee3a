"""Makes the sources that the survey has queued, and gives each source that follows something its past."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import ColumnElement, select

from airflow_timeliness.ledger.airflow.targets import EVER, Records
from airflow_timeliness.ledger.airflow.variables import digest
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.following import MOST_PAST, followed
from airflow_timeliness.ledger.discovery.estate import Hindrance
from airflow_timeliness.ledger.discovery.readiness import readiness
from airflow_timeliness.ledger.sources.lending import Stage, policies_in_force, remember, subject_of
from airflow_timeliness.ledger.sources.lock import Busy, locked
from airflow_timeliness.ledger.sources.one_by_one import OneByOne
from airflow_timeliness.ledger.sources.rulebook import follow_variable
from airflow_timeliness.ledger.transfer.history_import import import_history
from airflow_timeliness.ledger.transfer.past_deliveries import PastDelivery
from airflow_timeliness.rules.targets import AssetTarget, DagTarget

TIME_BUDGET = timedelta(seconds=5)
MOST_PER_SWEEP = 500
# So that two monitors do not import one past, while one that dies at it is still replaced.
_TIME_TO_IMPORT = timedelta(minutes=2)

_source, _discovery = tables.source.c, tables.discovery.c


def welcome_newcomers(work: OneByOne, survey_again: Callable[[], object]) -> None:
    """DAGs come last, as one needs no source if its outlet has got one."""
    ledger, give_up = work.ledger, work.ledger.clock() + TIME_BUDGET

    def finishes(verb: Callable[[Ledger, str], None], names: list[str]) -> bool:
        work.run(verb, names[:MOST_PER_SWEEP], give_up - ledger.clock())
        work.left_over.update(names[MOST_PER_SWEEP:])
        return work.left_over.isdisjoint(names)

    if finishes(give_past, lacking_past(ledger)) and finishes(_welcome, _queued(ledger, _discovery.asset.is_not(None))):
        survey_again()
        finishes(_welcome, _queued(ledger, _discovery.asset.is_(None)))


@reads
def newcomers(tx: Transaction) -> list[str]:
    """Some of those that are queued or lack their past."""
    queued = select(_discovery.name).where(_discovery.stage == Stage.QUEUED.value)
    return list(tx.db.scalars(queued.union_all(select(_source.name).where(_wants_past(tx))).limit(MOST_PER_SWEEP)))


@reads
def _queued(tx: Transaction, which: ColumnElement[bool]) -> list[str]:
    query = select(_discovery.name).where(_discovery.stage == Stage.QUEUED.value, which)
    return list(tx.db.scalars(query.order_by(_discovery.id).limit(MOST_PER_SWEEP + 1)))


def _welcome(ledger: Ledger, name: str) -> None:
    if _make_source(ledger, name):
        give_past(ledger, name)


@writes
def _make_source(tx: Transaction, name: str) -> bool:
    """Or let it wait for its next delivery."""
    this = (_discovery.name_digest == digest(name), _discovery.stage == Stage.QUEUED.value)
    found = tx.db.execute(select(tables.discovery).where(*this).with_for_update(skip_locked=True)).first()
    if found is None:
        return False
    target = DagTarget(found.dag_id) if found.dag_id else AssetTarget(found.asset)
    is_named = policies_in_force(tx).names(subject_of(found))
    ready = readiness(tx, target, waits_after=found.waits_for_delivery_after, is_named=is_named)
    if ready.hindrance:
        waits_after = None if ready.hindrance is Hindrance.FEW_DATES else ready.last_delivered_at
        remember(tx, name, Stage.WAITING, waits_for_delivery_after=waits_after)
        return False
    remember(tx, name, Stage.WATCHED, waits_for_delivery_after=None)
    with locked(tx, name, create=True) as source:
        follow_variable(source, sweeping=True, lent_keys_changed=True)
    return True


@reads
def lacking_past(tx: Transaction) -> list[str]:
    return list(tx.db.scalars(select(_source.name).where(_wants_past(tx))))


def _wants_past(tx: Transaction) -> ColumnElement[bool]:
    """Not while its rule is invalid, or another sweep is at it. A time further ahead came from a wrong clock."""
    at, now = _source.fetch_past_at, tx.now()
    return ((at <= now) | (at > now + 2 * _TIME_TO_IMPORT)) & _source.rule_error.is_(None)


def give_past(ledger: Ledger, name: str) -> None:
    if (past := _claim_past(ledger, name)) is not None:
        import_history(ledger, name, past, by="timeliness")
        _note_past_given(ledger, name)


@writes
def _claim_past(tx: Transaction, name: str) -> list[PastDelivery] | None:
    query = select(tables.source).where(_source.name_digest == digest(name), _wants_past(tx))
    source = tx.db.execute(query.with_for_update(skip_locked=True)).mappings().first()
    if source is None or (target := followed(source)) is None:
        return None
    tx.update_all(tables.source, {source["id"]: {"fetch_past_at": tx.now() + _TIME_TO_IMPORT}})
    records = Records(tx.db, target)
    return records.with_runs(records.latest(MOST_PAST, EVER, source["followed_since"]))


@writes
def _note_past_given(tx: Transaction, name: str) -> None:
    this = select(_source.id).where(_source.name_digest == digest(name))
    if (source_id := tx.db.scalar(this.with_for_update(skip_locked=True))) is None:
        raise Busy
    tx.update_all(tables.source, {source_id: {"fetch_past_at": None}})
