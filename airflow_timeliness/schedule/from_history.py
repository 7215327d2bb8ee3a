"""Works a source's state out again from its latest deliveries: for another rule, other skips or a fuller history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from airflow_timeliness.rules.models import Rule
from airflow_timeliness.schedule.modes import schedule_of
from airflow_timeliness.schedule.outage import Ending
from airflow_timeliness.schedule.state import SourceState, among_breaks, next_reminder
from airflow_timeliness.schedule.terms import Arrival, Skip, has_passed

History = Callable[[Rule, int], Sequence[Arrival]]
"""Gives so many of the source's latest deliveries that the rule does not ignore, oldest first."""


def replayed(state: SourceState, history: History, skips: Sequence[Skip]) -> SourceState:
    """The state that the latest deliveries lead to, with no outage and nothing to tell."""
    return _replayed(state, state.rule, state.since, history, skips)


def afresh(state: SourceState, history: History, skips: Sequence[Skip], now: datetime) -> SourceState:
    """Work everything out from the history, as for a new source. That opens no outage."""
    return learning_from(state, replayed(state, history, skips), skips, now) if state.rule.enabled else state


def learning_from(state: SourceState, fuller: SourceState, skips: Sequence[Skip], now: datetime) -> SourceState:
    """Take over the state that a fuller history leads to. An outage that it disproves is withdrawn; none opens."""
    if not (state.due and state.is_overdue(now)):
        return state.corrected_to(fuller.not_due_before(now).after_skips(skips), skips, now)
    if fuller.due and fuller.due.deadline < state.due.deadline:
        fuller = replace(fuller, due=state.due)
    return state.corrected_to(fuller, skips, now)


def completed(state: SourceState, history: History, skips: Sequence[Skip]) -> SourceState:
    """Fill in what an earlier version did not remember. The pending deadline stays."""
    memory = state.schedule.completed(state.memory, lambda: replayed(state, history, skips).memory)
    return state if memory is state.memory else replace(state, memory=memory)


def with_rule(state: SourceState, rule: Rule, history: History, skips: Sequence[Skip], now: datetime) -> SourceState:
    """Change the rule. That opens no outage, and ends one only if the new rule would not have had it."""
    if rule.schedule_keys() == state.rule.schedule_keys():
        changed = replace(state, rule=rule)
    elif rule.enabled:
        is_owed = state.due is not None and has_passed(state.due.expected_at, now)
        goes_on = state.rule.enabled and (state.last_delivered_at is not None or is_owed)
        successor = _reworked(state, rule, state.since if goes_on else now, history, skips)
        changed = _succeeded_by(state, successor, skips, now)
    else:
        ended = state.ending_outage(Ending.DISABLED, now, skips)
        changed = replace(
            SourceState.blank(rule, state.since),
            status=state.status,
            last_delivered_at=state.last_delivered_at,
            warned_of=ended.warned_of,
            events=ended.events,
        )
    outage = changed.outage
    if outage and outage.alerted_at and rule.remind_every != state.rule.remind_every:
        return replace(changed, outage=replace(outage, remind_at=next_reminder(rule, outage, now)))
    return changed


def _succeeded_by(state: SourceState, successor: SourceState, skips: Sequence[Skip], now: datetime) -> SourceState:
    successor = replace(successor, warned_of=state.warned_of)
    ahead = successor.open_at(now).after_skips(skips)
    if successor.is_overdue(now) and state.is_overdue(now) and (outage := state.outage_until(now, skips)):
        return replace(successor, due=state.due, outage=replace(outage, uncounted=ahead.due), events=state.events)
    return replace(ahead, outage=None, events=state.ending_outage(Ending.RULE_CHANGED, now, skips).events)


def restoring(state: SourceState, history: History, skips: Sequence[Skip], now: datetime) -> SourceState:
    """After a skip is cancelled: bring back its deadlines that are still ahead and that no delivery has met."""
    if state.due is None or state.is_overdue(now):
        return state
    due = _reworked(state, state.rule, state.since, history, skips).open_at(now).after_skips(skips).due
    return replace(state, due=due) if due and due.deadline < state.due.deadline else state


def relearning(state: SourceState, skip: Skip, history: History, skips: Sequence[Skip], now: datetime) -> SourceState:
    """After a skip is declared or cancelled: learn again, if it reaches back over deliveries.

    That opens no outage and ends none, so the pending deadline stays where either it or the new one has passed.
    """
    if not has_learned_from(state, skip):
        return state
    relearned = replayed(state, history, skips)
    keeps_deadline = state.is_overdue(now) or relearned.is_overdue(now)
    return replace(state, memory=relearned.memory, due=state.due if keeps_deadline else relearned.due)


def has_learned_from(state: SourceState, skip: Skip) -> bool:
    last = state.last_delivered_at
    return state.schedule.learns and state.due is not None and last is not None and skip.starts_at <= last


def _reworked(state: SourceState, rule: Rule, since: datetime, history: History, skips: Sequence[Skip]) -> SourceState:
    """The state as it would be had the rule been in force."""
    schedule = schedule_of(rule)
    if rule.ignore_runs == state.rule.ignore_runs and (due := schedule.due_from(state.memory, state.schedule)):
        return replace(state, rule=rule, schedule=schedule, due=due).not_due_before(since).after_skips(skips)
    return _replayed(state, rule, since, history, skips)


def _replayed(state: SourceState, rule: Rule, since: datetime, history: History, skips: Sequence[Skip]) -> SourceState:
    arrivals = history(rule, schedule_of(rule).lookback)
    replay = SourceState.blank(rule, min(since, arrivals[0].at) if arrivals else since)
    has_started = False
    lasts = [None, *(arrival.at for arrival in arrivals)]
    earlier = [among_breaks(arrival, last, since, skips) for arrival, last in zip(arrivals[:-1], lasts, strict=False)]
    if (memory := replay.schedule.recall(earlier)) is not None:
        replay = replace(replay, memory=memory, last_delivered_at=arrivals[-2].at)
        has_started, arrivals = arrivals[-2].at >= since, arrivals[-1:]
    for arrival in arrivals:
        if not has_started and arrival.at > since:
            replay = replay.restarted(since).after_skips(skips)
        has_started = arrival.at >= since
        replay = replay.deliver(arrival, skips)[0].without_events()
    replay = replay if has_started else replay.restarted(since).after_skips(skips)
    last_delivered_at = replay.last_delivered_at or state.last_delivered_at
    return replace(replay, since=since, status=state.status, last_delivered_at=last_delivered_at)
