"""How far the clock can be believed. One wrong reading must not delete history, or rewrite it."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, writes

MOST_SKEW = timedelta(minutes=2)
"""By how much the clocks of two API servers may disagree before one counts as wrong."""
MOST_SKEW_OF_SWEEPS = timedelta(minutes=1)
"""The same for the times of sweeps and messages, where one that is ahead keeps a stopped monitor looking alive."""
MOST_SKEW_OF_REPORTS = timedelta(seconds=30)
"""A delivery that is dated up to so far ahead is taken to have come now. Beyond that, it is refused."""
_JUMP = timedelta(hours=1)
_LAST_READING = select(tables.clock)


class ClockReading(NamedTuple):
    trusted_at: datetime
    """A moment that has surely come. It follows no jump, and catches up afterwards at twice the speed."""
    is_behind: bool
    """The clock is back in a time that sweeps have already been through."""


@writes
def check_clock(tx: Transaction, now: datetime) -> ClockReading:
    last = tx.db.execute(_LAST_READING).first()
    if last is None:
        trusted_at = min(now, tx.db.scalar(select(func.max(tables.delivery.c.delivered_at))) or now)
        tx.insert_first(tables.clock, id=1, read_at=now, trusted_at=trusted_at)
        return ClockReading(trusted_at, is_behind=False)
    elapsed = now - last.read_at
    gain = 2 * elapsed if timedelta(0) < elapsed <= _JUMP else timedelta(0)
    # A clock that stays behind may be the right one, so the trusted time goes back to it by an hour per sweep.
    trusted_at = min(last.trusted_at + gain, max(now, last.trusted_at - _JUMP))
    tx.update_all(tables.clock, {last.id: {"read_at": now, "trusted_at": trusted_at}})
    return ClockReading(min(trusted_at, now), is_behind=now < trusted_at - MOST_SKEW)
