"""The monitor's round: follow changed rules, record what Airflow knows, claim what is overdue, and tidy up."""

from __future__ import annotations

from datetime import datetime, timedelta

from sqlalchemy import bindparam, func, select

from airflow_timeliness.ledger.alerts.claim import claim_all, claimable
from airflow_timeliness.ledger.alerts.monitors import note_sweep
from airflow_timeliness.ledger.alerts.recount import recount, sources_to_recount
from airflow_timeliness.ledger.causes.examine import explain_misses, look_for_risks
from airflow_timeliness.ledger.causes.follow_up import follow_up
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.clock import check_clock
from airflow_timeliness.ledger.db.retention import prune
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads
from airflow_timeliness.ledger.from_airflow import read_airflow, take_in_newcomers
from airflow_timeliness.ledger.sources.changed_rules import ChangedRules, changed_rules
from airflow_timeliness.ledger.sources.one_by_one import OneByOne
from airflow_timeliness.ledger.sources.policies import follow_policies
from airflow_timeliness.ledger.sources.rulebook import refresh_rule
from airflow_timeliness.ledger.sources.set_back import set_back_all
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.protocol import Sweep, SweepReport
from airflow_timeliness.schedule.terms import has_passed

_TIME_TO_TIDY = timedelta(seconds=2)
_OVERDUE = select(func.count()).where(has_passed(tables.source.c.deadline, bindparam("now")))


def sweep(ledger: Ledger, request: Sweep) -> SweepReport:
    # Taken before the events are read: a deadline that passes during the sweep may have an event that it missed.
    now = ledger.clock()
    clock = check_clock(ledger, now)
    due = claimable(ledger, now)
    work = OneByOne(ledger, urgent=due)

    clock_problems = set_back_all(work, clock, now)
    work.step("Reading the policies", lambda: follow_policies(ledger), None)
    unchanged = ChangedRules(set(), set(), backend_cursor=0)
    rules = work.step("Reading the rules", lambda: changed_rules(ledger, request.monitor, due), unchanged)
    work.run(refresh_rule, rules.readable)
    read_airflow(work, request.monitor, due)

    if still_due := claimable(ledger, now):
        work.step("Looking for causes", lambda: explain_misses(ledger, now), None)
    claimed = claim_all(work, still_due, now)
    work.step("Looking for risks", lambda: look_for_risks(ledger, now, alerts_are_waiting=claimed > 0), None)
    claimed += follow_up(ledger, now)

    work.run(refresh_rule, rules.undecryptable, _TIME_TO_TIDY)
    work.run(recount, sources_to_recount(ledger), _TIME_TO_TIDY)
    take_in_newcomers(work, request.monitor, has_alerts_to_send=claimed > 0)
    work.report_failures()
    note_sweep(ledger, request, now, rules.backend_cursor, clock)
    work.step("Removing old history", lambda: prune(ledger, clock.trusted_at), None)
    return SweepReport(
        claimed=claimed,
        overdue=_count_overdue(ledger, now),
        unsent=health(ledger).unsent_alerts,
        finished=not work.left_over,
        failures=[*clock_problems, *work.failures_in_words()],
    )


@reads
def _count_overdue(tx: Transaction, now: datetime) -> int:
    return tx.db.scalar(_OVERDUE, {"now": now}) or 0
