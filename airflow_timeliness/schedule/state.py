"""How one source stands, and how deliveries, skips and rule changes move it. The ledger and ``replay`` share this."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.schedule.modes import schedule_of
from airflow_timeliness.schedule.terms import Arrival, Due, Schedule, Skip, Status

History = Callable[[Rule, int], Sequence[Arrival]]
"""Gives so many of the source's latest deliveries that the rule does not ignore, oldest first."""


@dataclass(frozen=True)
class Judgement:
    """Why a delivery got its status, and what was due after it."""

    delivered_at: datetime
    status: Status
    against: Due | None
    next_due: Due | None
    reason: str


@dataclass(frozen=True)
class SourceState:
    rule: Rule
    schedule: Schedule[Any]
    since: datetime
    """When the source was first seen, or last enabled."""
    memory: Any
    due: Due | None = None
    status: Status = Status.IN_TIME
    """That of the last judged delivery."""
    last_delivered_at: datetime | None = None
    advice: str = ""

    @classmethod
    def blank(cls, rule: Rule, since: datetime) -> Self:
        """A source of which nothing is due yet."""
        schedule = schedule_of(rule)
        return cls(rule, schedule, since, schedule.load(None))

    def is_overdue(self, now: datetime) -> bool:
        return self.due is not None and now > self.due.deadline

    def is_awaited(self, moment: datetime, skips: Sequence[Skip], due_within: timedelta | None = None) -> bool:
        """Whether work meant for the moment still lacks a delivery."""
        if not self.rule.enabled or any(skip.lies_between(moment, moment) for skip in skips):
            return False
        if self.due is None or self.last_delivered_at is None:
            return True
        if due_within is not None:
            return self.due.expected_at <= moment + due_within
        skips_ended = [skip.lasts_until for skip in skips if skip.lies_between(self.last_delivered_at, moment)]
        return self.schedule.is_current(self.due, max([self.last_delivered_at, *skips_ended]), moment)

    def deliver(self, arrival: Arrival, skips: Sequence[Skip] = ()) -> tuple[Self, Judgement]:
        at, last = arrival.at, self.last_delivered_at
        if arrival.run and arrival.is_from(self.rule.ignore_runs):
            reason = f"The rule ignores {arrival.run.run_type} runs."
            return self, Judgement(at, Status.NOT_TRACKED, None, self.due, reason)
        if not self.rule.enabled:
            state = replace(self, last_delivered_at=max(at, last or at))
            return state, Judgement(at, Status.NOT_TRACKED, None, None, "The source is not enabled.")
        if last and at < last:
            return self, Judgement(at, Status.IN_TIME, self.due, self.due, "A later delivery was recorded before it.")

        status = Status.DELAYED if self.is_overdue(at) else Status.IN_TIME
        after_break = last is not None and (last < self.since <= at or any(s.lies_between(last, at) for s in skips))
        step = self.schedule.deliver(self.due, self.memory, arrival, after_break=after_break)
        state = replace(self, due=step.due, memory=step.memory, status=status, last_delivered_at=at, advice=step.advice)
        # An asset event can be older than the watch, but nothing was due before the watch began.
        state = state._not_due_before(self.since).skipping(skips)
        return state, Judgement(at, status, self.due, state.due, step.reason)

    def skipping(self, skips: Sequence[Skip]) -> Self:
        """Move the pending deadline past every skip that covers it."""
        due = self.due
        while due and (skip := next((skip for skip in skips if skip.covers(due)), None)):
            due = self.schedule.advance(due, max(skip.lasts_until, due.expected_at), self.memory)
        if due == self.due:
            return self
        # A calendar's advice is about one deadline.
        return replace(self, due=due, advice=self.advice if isinstance(self.rule, Learned) else "")

    def plain_skip(self, now: datetime) -> Skip | None:
        """The span that skips the pending deadline, and of an overdue source every one that has passed."""
        if self.due is None:
            return None
        expected_at = self.due.expected_at
        if self.is_overdue(now):
            return Skip(expected_at, now)
        return self.schedule.skip_around(self.due, now, self.memory)

    def restoring(self, history: History, skips: Sequence[Skip], now: datetime) -> Self:
        """After a skip is cancelled: bring back its deadlines that are still ahead and that no delivery has met."""
        if self.due is None or self.is_overdue(now):
            return self
        due = self.succeeded_by(self._reworked(self.rule, self.since, history, skips), skips, now).due
        return replace(self, due=due) if due and due.deadline < self.due.deadline else self

    def under(self, rule: Rule, history: History, skips: Sequence[Skip], now: datetime) -> Self:
        """Change the rule. That opens no outage, and closes one only if the new rule would not have had it."""
        if rule.schedule_keys() == self.rule.schedule_keys():
            return replace(self, rule=rule)
        if not rule.enabled:
            return replace(self.blank(rule, self.since), status=self.status, last_delivered_at=self.last_delivered_at)
        goes_on = self.rule.enabled and (self.last_delivered_at is not None or self.is_overdue(now))
        state = self._reworked(rule, self.since if goes_on else now, history, skips)
        return self.succeeded_by(state, skips, now)

    def afresh(self, history: History, skips: Sequence[Skip], now: datetime) -> Self:
        """Work everything out from the history, as for a new source. That opens no outage."""
        if not self.rule.enabled:
            return self
        return self.succeeded_by(self._replayed(self.rule, self.since, history, skips), skips, now)

    def upcoming(self, skips: Sequence[Skip] = ()) -> Iterator[Due]:
        """The pending deadline and those that follow it, without end."""
        state = self
        while state.due:
            yield state.due
            following = state.schedule.advance(state.due, state.due.expected_at, state.memory)
            state = replace(state, due=following).skipping(skips)

    def succeeded_by(self, state: Self, skips: Sequence[Skip], now: datetime) -> Self:
        """Let another watch take over. An outage stays open if it still is one, and none opens."""
        if self.is_overdue(now) and state.is_overdue(now):
            return replace(state, due=self.due)
        return state._not_due_before(now).skipping(skips)

    def _reworked(self, rule: Rule, since: datetime, history: History, skips: Sequence[Skip]) -> Self:
        """The watch as it would be had the rule been in force."""
        schedule = schedule_of(rule)
        if rule.ignore_runs == self.rule.ignore_runs and (due := schedule.due_from(self.memory, self.schedule)):
            return replace(self, rule=rule, schedule=schedule, due=due)._not_due_before(since).skipping(skips)
        return self._replayed(rule, since, history, skips)

    def _replayed(self, rule: Rule, since: datetime, history: History, skips: Sequence[Skip]) -> Self:
        arrivals = history(rule, schedule_of(rule).lookback)
        state = self.blank(rule, min(since, arrivals[0].at) if arrivals else since)
        has_started = False
        for arrival in arrivals:
            if not has_started and arrival.at > since:
                state = state._started(since, skips)
            has_started = arrival.at >= since
            state, _ = state.deliver(arrival, skips)
        state = state if has_started else state._started(since, skips)
        last_delivered_at = state.last_delivered_at or self.last_delivered_at
        return replace(state, since=since, status=self.status, last_delivered_at=last_delivered_at)

    def _started(self, since: datetime, skips: Sequence[Skip]) -> Self:
        """Watching begins, or begins again. A deadline that an earlier delivery has met stays met."""
        first = self.schedule.start(since, self.memory)
        if self.due and first and self.due.deadline >= first.deadline:
            return replace(self, since=since)
        return replace(self, since=since, due=first, advice="").skipping(skips)

    def _not_due_before(self, moment: datetime) -> Self:
        if self.due is None or not self.is_overdue(moment):
            return self
        return replace(self, due=self.schedule.advance(self.due, moment, self.memory))
