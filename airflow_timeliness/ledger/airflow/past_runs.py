"""A whole history from Airflow's own records, to import or to try a rule on."""

from __future__ import annotations

from airflow_timeliness.common.text import quoted
from airflow_timeliness.ledger.airflow.targets import EVER, Records, unknown_targets
from airflow_timeliness.ledger.db.transactions import Transaction, reads
from airflow_timeliness.ledger.errors import LedgerError, NotFound
from airflow_timeliness.ledger.transfer.past_deliveries import MOST_DELIVERIES, PastDelivery, TooMany
from airflow_timeliness.rules.targets import Target


@reads
def recorded_deliveries(tx: Transaction, target: Target, map_index: str | None = None) -> list[PastDelivery]:
    """Oldest first. Finding none is an error that says why."""
    records = Records(tx.db, target, map_index=map_index)
    if len(records.times(EVER, tx.now(), limit=MOST_DELIVERIES + 1)) > MOST_DELIVERIES:
        raise TooMany
    if found := records.deliveries(EVER, tx.now()):
        return records.with_runs(found)
    if unknown := unknown_targets(tx.db, [target]):
        raise NotFound(unknown[target].partition(": ")[2])
    instance = "" if map_index is None else f" with the map index {quoted(map_index)}"
    raise LedgerError(f"Airflow has no record of {target.in_words()}{instance}.")
