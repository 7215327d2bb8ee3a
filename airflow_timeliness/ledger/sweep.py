"""The monitor's round: follow changed rules, record what Airflow knows, claim what is overdue, and tidy up."""

from __future__ import annotations

from datetime import datetime, timedelta

from sqlalchemy import func, select

from airflow_timeliness.ledger.alerts.claim import claim_all, claimable
from airflow_timeliness.ledger.alerts.monitors import note_sweep
from airflow_timeliness.ledger.alerts.recount import recount, sources_to_recount
from airflow_timeliness.ledger.causes.examine import explain_misses, survey
from airflow_timeliness.ledger.causes.follow_up import follow_up
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.clock import check_clock
from airflow_timeliness.ledger.db.retention import prune
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads
from airflow_timeliness.ledger.deliveries import assets
from airflow_timeliness.ledger.sources.changed_rules import changed_rules
from airflow_timeliness.ledger.sources.one_by_one import OneByOne
from airflow_timeliness.ledger.sources.rulebook import refresh_rule
from airflow_timeliness.ledger.sources.set_back import set_back, sources_ahead_of
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.protocol import Sweep, SweepReport
from airflow_timeliness.schedule.terms import has_passed

_TIME_TO_TIDY = timedelta(seconds=2)


def sweep(ledger: Ledger, request: Sweep) -> SweepReport:
    # Taken before the events are read: a deadline that passes during the sweep may have an event that it missed.
    now = ledger.clock()
    clock = check_clock(ledger, now)
    work = OneByOne(ledger, urgent=claimable(ledger, now))

    if not clock.is_behind:
        work.run(set_back, sources_ahead_of(ledger, now))
    rules = changed_rules(ledger, request.monitor, work.urgent)
    work.run(refresh_rule, rules.readable)
    work.run(assets.record_events_of, assets.sources_with_new_events(ledger, now))
    has_read_all = not (work.left_over or work.busy or work.failures)

    explain_misses(ledger, now)
    claimed = claim_all(work, now)
    survey(ledger, now, alerts_are_waiting=claimed > 0)
    claimed += follow_up(ledger, now)

    work.run(refresh_rule, rules.undecryptable, _TIME_TO_TIDY)
    work.run(assets.report_unknown_asset, assets.sources_left_unwatched(ledger, now), _TIME_TO_TIDY)
    work.run(recount, sources_to_recount(ledger), _TIME_TO_TIDY)
    work.report_failures()
    note_sweep(ledger, request, now, rules.backend_cursor, complete=has_read_all)
    prune(ledger, clock.trusted_at)
    return SweepReport(
        claimed=claimed,
        overdue=_count_overdue(ledger, now),
        unsent=health(ledger).unsent_alerts,
        finished=not work.left_over,
        failures=[f"{name}: {error}; see the API server's log" for name, error in work.failures.items()],
    )


@reads
def _count_overdue(tx: Transaction, now: datetime) -> int:
    return tx.db.scalar(select(func.count()).where(has_passed(tables.source.c.deadline, now))) or 0
