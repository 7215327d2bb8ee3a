"""Tells a sensor which of its sources have yet to deliver."""

from __future__ import annotations

from airflow_timeliness.ledger.rulebook import caught_up
from airflow_timeliness.ledger.store import Ledger, Transaction, writes
from airflow_timeliness.schedule.phrases import moment_text
from airflow_timeliness.wire import Await, Awaited


def awaited(ledger: Ledger, request: Await) -> Awaited:
    answer = Awaited(waiting=[], overdue=[])
    for name in dict.fromkeys(request.sources):
        one = _awaited_source(ledger, name, request)
        answer.waiting += one.waiting
        answer.overdue += one.overdue
    return answer


@writes
def _awaited_source(tx: Transaction, name: str, request: Await) -> Awaited:
    with caught_up(tx, name) as source:
        watch = source.watch
    deadline = moment_text(watch.due.deadline, watch.rule.zone) if watch.due else None
    if watch.is_overdue(source.now):
        return Awaited(waiting=[], overdue=[f"{name} is overdue since {deadline}."])
    if watch.is_awaited(request.as_of, source.skips, request.due_within):
        return Awaited(
            waiting=[f"{name} is due by {deadline}." if deadline else f"{name} has never delivered."], overdue=[]
        )
    return Awaited(waiting=[], overdue=[])
