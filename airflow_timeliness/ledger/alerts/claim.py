"""Lets time pass for the sources that wait for it. Each miss is claimed exactly once, however many monitors sweep."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import bindparam, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, batches, is_database_trouble, reads, writes
from airflow_timeliness.ledger.sources.lock import locked_where_free
from airflow_timeliness.ledger.sources.one_by_one import OneByOne

log = logging.getLogger(__name__)

_source = tables.source.c
_CLAIMABLE = select(_source.name, _source.id).where(_source.wake_at <= bindparam("now")).order_by(_source.id)


@reads
def claimable(tx: Transaction, now: datetime) -> dict[str, int]:
    """The names and ids of the sources for which the passing of time means something."""
    return dict(tx.db.execute(_CLAIMABLE, {"now": now}).all())


def claim_all(work: OneByOne, due: Mapping[str, int], now: datetime) -> int:
    """Returns how many alerts were raised."""
    waiting = {name: id_ for name, id_ in due.items() if not work.is_unfinished(name)}
    raised = []

    def claim(ledger: Ledger, *names: str) -> None:
        raised.append(_claim(ledger, [waiting[name] for name in names], now))

    for batch in batches(list(waiting)):
        try:
            claim(work.ledger, *batch)
        except Exception as error:
            if is_database_trouble(error):
                raise
            log.warning("One of %d sources cannot be claimed, so they are taken one by one.", len(batch))
    if waiting:
        # Those of a batch that failed, and those that a delivery held at the time.
        work.run(claim, claimable(work.ledger, now).keys() & waiting.keys())
    return sum(raised)


@writes
def _claim(tx: Transaction, source_ids: Collection[int], now: datetime) -> int:
    """The claim and its alert commit together."""
    # The database tests the condition again once it has a row's lock, so a source that a rival sweep or a delivery
    # has just dealt with is gone from the result.
    raised = 0
    with locked_where_free(tx, _source.id.in_(source_ids), _source.wake_at <= now) as sources:
        for source in sources:
            source.state = source.state.at(now, source.skips)
            raised += len(source.events)
    return raised
