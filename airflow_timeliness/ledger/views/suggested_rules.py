"""A rule for each DAG and asset that is not watched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from airflow_timeliness.ledger.airflow.targets import EVER, Records
from airflow_timeliness.ledger.airflow.timetables import zone_of
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads
from airflow_timeliness.ledger.discovery.estate import Candidate, Hindrance
from airflow_timeliness.ledger.discovery.readiness import readiness
from airflow_timeliness.ledger.sources.lending import policies_in_force
from airflow_timeliness.ledger.views.coverage import visible_unwatched
from airflow_timeliness.rules.models import Learned
from airflow_timeliness.rules.targets import DagTarget
from airflow_timeliness.schedule.suggestions import suggest_rule

_MOST_DELIVERIES = 1000
# A deadline that fits fewer deliveries is more likely to be luck, and the learned mode allows for that.
_FEWEST_TO_STATE = 20


@dataclass(frozen=True)
class Suggestion:
    source: str
    rule: dict[str, Any]
    hindrance: Hindrance | None
    """If there is one, the rule is empty."""


def suggested_rules(ledger: Ledger) -> Iterator[Suggestion]:
    """A stated rule where one would have raised no alert on the past, and otherwise the learned mode."""
    spoken_for: set[str] = set()
    for candidate in sorted(reads(visible_unwatched)(ledger), key=lambda one: isinstance(one.target, DagTarget)):
        # As with a pattern, a DAG needs no source if its outlet gets one.
        if not (isinstance(candidate.target, DagTarget) and candidate.target.dag_id in spoken_for):
            suggestion = _suggestion(ledger, candidate)
            spoken_for.update(() if suggestion.hindrance else candidate.dag_ids)
            yield suggestion


@reads
def _suggestion(tx: Transaction, candidate: Candidate) -> Suggestion:
    if hindrance := candidate.hindrance or readiness(tx, candidate.target).hindrance:
        return Suggestion(candidate.name, {}, hindrance)
    records = Records(tx.db, candidate.target)
    arrivals = [past.arrival for past in records.with_runs(records.latest(_MOST_DELIVERIES, EVER, tx.now()))]
    # In the DAG's zone, so that a stated time moves with its schedule when the clocks change.
    learned = Learned(timezone=zone_of(tx.db, candidate.dag_ids).timezone or "UTC")
    stated = suggest_rule(arrivals, learned) if len(arrivals) >= _FEWEST_TO_STATE else None
    keys = (stated.rule if stated and stated.alert_share == 0 else learned).as_mapping() | candidate.target_keys
    has_lent_owner = any("owner" in layer.keys for layer in policies_in_force(tx).lent_to(candidate.subject))
    owner = {"owner": candidate.owner} if candidate.owner and not has_lent_owner else {}
    return Suggestion(candidate.name, keys | owner, None)
