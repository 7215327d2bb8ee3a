"""Tells a sensor which of its sources have yet to deliver."""

from __future__ import annotations

from airflow_timeliness.common.times import moment_text
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, writes
from airflow_timeliness.ledger.sources.rulebook import caught_up
from airflow_timeliness.protocol import Await, Awaited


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
        state = source.state
    deadline = moment_text(state.due.deadline, state.rule.zone) if state.due else None
    if state.is_overdue(source.now):
        return Awaited(waiting=[], overdue=[f"{name} is overdue since {deadline}."])
    if state.is_awaited(request.as_of, source.skips, request.due_within):
        return Awaited(
            waiting=[f"{name} is due by {deadline}." if deadline else f"{name} has never delivered."], overdue=[]
        )
    return Awaited(waiting=[], overdue=[])
