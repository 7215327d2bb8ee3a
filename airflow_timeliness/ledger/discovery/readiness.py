"""Whether a newcomer's past says that watching it would be quiet."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median_low

from airflow_timeliness.ledger.airflow import inventory
from airflow_timeliness.ledger.airflow.targets import EVER, Records
from airflow_timeliness.ledger.db.transactions import Transaction
from airflow_timeliness.ledger.discovery.estate import Hindrance
from airflow_timeliness.rules.targets import AssetTarget, DagTarget

_FEWEST_DATES = 3
_LONG_SILENCE = timedelta(days=30)
_SILENT_GAPS = 3
_DELIVERIES_LOOKED_AT = 50
# Events that come together are one delivery, and make no usual gap.
_SHORTEST_GAP = timedelta(hours=12)


@dataclass(frozen=True)
class Readiness:
    hindrance: Hindrance | None
    last_delivered_at: datetime
    dag_ids: list[str]
    """The DAG itself, or those that have the asset as an outlet."""


def readiness(
    tx: Transaction, target: AssetTarget | DagTarget, *, waits_after: datetime | None = None, is_named: bool = False
) -> Readiness:
    """``waits_after`` is its last delivery when it was found paused or silent."""
    now, records = tx.now(), Records(tx.db, target)
    times = [delivery.at for delivery in records.latest(_DELIVERIES_LOOKED_AT, EVER, now)]
    last = times[-1] if times else EVER
    dags = inventory.producers(tx.db, target)
    has_own_clock = isinstance(target, DagTarget) and not any(dag.is_triggered_by_assets for dag in dags)
    is_silent = bool(times) and now - last > max(_LONG_SILENCE, _SILENT_GAPS * _usual_gap(times))
    still_waits = inventory.is_stopped(tx.db, target, dags) if waits_after is None or not times else last <= waits_after

    hindrance = None
    if not (has_own_clock or is_named or _has_enough_dates(records, times)):
        hindrance = Hindrance.FEW_DATES
    elif is_silent:
        hindrance = Hindrance.SILENT
    elif still_waits:
        hindrance = Hindrance.PAUSED
    return Readiness(hindrance, last, [dag.dag_id for dag in dags])


def _usual_gap(times: list[datetime]) -> timedelta:
    gaps = [later - earlier for earlier, later in pairwise(times) if later - earlier >= _SHORTEST_GAP]
    return median_low(gaps or [timedelta(0)])


def _has_enough_dates(records: Records, latest: list[datetime]) -> bool:
    """Steps further back date by date, as one date may hold any number of events."""
    dates = {at.replace(hour=0, minute=0, second=0, microsecond=0) for at in latest}
    while 0 < len(dates) < _FEWEST_DATES:
        if not (earlier := records.times(EVER, min(dates) - timedelta.resolution, limit=1, latest_first=True)):
            break
        dates.add(earlier[0].replace(hour=0, minute=0, second=0, microsecond=0))
    return len(dates) >= _FEWEST_DATES
