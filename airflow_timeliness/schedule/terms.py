"""The values that every schedule works with. All moments are aware datetimes in UTC."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

Memory = TypeVar("Memory")


@overload
def has_passed(deadline: datetime, moment: datetime) -> bool: ...
@overload
def has_passed(deadline: ColumnElement[Any], moment: datetime | ColumnElement[Any]) -> ColumnElement[bool]: ...
def has_passed(deadline: Any, moment: Any) -> Any:
    """What "overdue" means, for a value or a column: the very instant of a deadline is still in time."""
    return deadline < moment


class Status(StrEnum):
    IN_TIME = "In Time"
    DELAYED = "Delayed"
    NOT_TRACKED = "Not Tracked"


@dataclass(frozen=True)
class Run:
    """The DAG run that saw a delivery."""

    run_type: str
    """Airflow's word for it: ``scheduled``, ``manual``, ``backfill``, ``asset_triggered``, ..."""
    scheduled_for: datetime | None = None
    """When the run was meant to start. For a backfill or a cleared run, that is long before the delivery."""
    next_scheduled_for: datetime | None = None
    """When the DAG's following scheduled run is meant to start, if it has one."""


@dataclass(frozen=True)
class Arrival:
    """A delivery before it is judged."""

    at: datetime
    run: Run | None = None
    is_skipped: bool = False
    """It lies in a skip. The state machine sets this."""

    def is_from(self, run_types: Collection[str]) -> bool:
        return self.run is not None and self.run.run_type in run_types


@dataclass(frozen=True)
class Due:
    """When a delivery is wanted."""

    expected_at: datetime
    margin: timedelta = timedelta(0)
    explanation: str = ""
    """How a learned expectation came about. A stated rule speaks for itself."""

    @property
    def deadline(self) -> datetime:
        return self.expected_at + self.margin


@dataclass(frozen=True)
class Skip:
    """A span in which no delivery is coming. Both ends belong to it."""

    starts_at: datetime
    ends_at: datetime
    cancelled_at: datetime | None = None

    @property
    def lasts_until(self) -> datetime:
        return min(self.ends_at, self.cancelled_at or self.ends_at)

    def covers(self, due: Due) -> bool:
        if self.cancelled_at and due.deadline > self.cancelled_at:
            return False
        return any(self.starts_at <= moment <= self.ends_at for moment in (due.expected_at, due.deadline))

    def covers_until(self, due: Due) -> datetime:
        """Given a slot that it covers: the moment until which it covers all that are expected after it.

        A margin can be longer than the skip. Then there are slots that open before it, and are due after it.
        """
        by_deadline = self.lasts_until - due.margin
        by_expectation = min(self.ends_at, self.cancelled_at - due.margin) if self.cancelled_at else self.ends_at
        is_unbroken = max(due.expected_at, by_deadline) >= self.starts_at
        return max(by_expectation if is_unbroken else by_deadline, due.expected_at)

    def lies_between(self, earlier: datetime, later: datetime) -> bool:
        return max(self.starts_at, earlier) <= min(self.lasts_until, later)


@dataclass(frozen=True)
class Step(Generic[Memory]):
    """What a schedule makes of one delivery."""

    due: Due
    memory: Memory
    reason: str = ""
    """Why the delivery did or did not meet a deadline."""
    advice: str = ""
    """A change to the rule that this delivery suggests."""
    meets_a_slot: bool = False
    """For a calendar. The slot need not be the pending one."""
    is_for_its_own_slot: bool = False
    """It meets the open slot for which its run was scheduled, and so makes up for no other."""


class Schedule(ABC, Generic[Memory]):
    """One mode's way to work out deadlines. What it needs of the past travels in its memory."""

    lookback: int
    """How many of the latest deliveries it takes to work the pending deadline out afresh."""
    learns = False
    """Whether a delivery still bears on deadlines long after it, so that a skip over it changes them."""

    @abstractmethod
    def deliver(self, pending: Due | None, memory: Memory, arrival: Arrival, *, after_break: bool) -> Step[Memory]:
        """Take a delivery. After a break (a skip, or a time of being disabled) the gap before it means nothing."""

    @abstractmethod
    def start(self, moment: datetime, memory: Memory) -> Due | None:
        """What is due first when watching starts at the moment, if that can be said."""

    @abstractmethod
    def advance(self, pending: Due, moment: datetime, memory: Memory) -> Due:
        """The first slot expected after the moment, if nothing is delivered until then."""

    def first_open(self, pending: Due, moment: datetime, memory: Memory) -> Due:
        """What is still to be waited for at the moment, when the pending deadline has passed and is given up."""
        return self.advance(pending, moment, memory)

    @abstractmethod
    def is_current(self, pending: Due, last_delivered_at: datetime, moment: datetime, memory: Memory) -> bool:
        """Whether work at the moment should wait for the pending delivery, or make do with the last one."""

    def skip_around(self, pending: Due, now: datetime, memory: Memory) -> Skip:
        """The span that skips the pending deadline alone.

        It has room on both sides, as a re-run moves a learned expectation a little, and an edit a stated one.
        """
        expected_at = pending.expected_at
        following = self.advance(pending, expected_at, memory)
        room = min((following.expected_at - expected_at) / 2, timedelta(hours=12))
        return Skip(max(expected_at - room, min(now, expected_at)), expected_at + room)

    def still_due(self, pending: Due, memory: Memory) -> Due:
        """The pending deadline, or what takes its place if the same rule no longer has it."""
        return pending

    def counts_out_of_order(self, pending: Due, delivered_at: datetime) -> bool:
        """Whether a delivery can still meet a deadline when a later one was recorded before it."""
        return False

    def time_between(self, earlier: datetime, later: datetime) -> timedelta:
        """On the rule's clock, which may stop outside its hours."""
        return later - earlier

    def share_met(self, pending: Due, step: Step[Memory], delivered_at: datetime) -> float:
        """How much of a deadline a delivery has met, from 0 to 1, by moving the pending one on.

        Where each delivery sets the next deadline, ten in quick succession meet no more than the last alone would.
        """
        moved, ahead = (self.time_between(since, step.due.expected_at) for since in (pending.expected_at, delivered_at))
        return min(moved / max(ahead, timedelta.resolution), 1) if moved > timedelta(0) else 0

    def recall(self, arrivals: Sequence[tuple[Arrival, bool]]) -> Memory | None:
        """The memory after these deliveries, each with its ``after_break``, if that is all that they leave behind.

        Where it is, a replay need not work out the deadline after each.
        """
        return None

    def completed(self, memory: Memory, replay: Callable[[], Memory]) -> Memory:
        """A memory that an earlier version wrote, with what it lacks taken from a replay of the history."""
        return memory

    def due_from(self, memory: Memory, earlier: Schedule[Any]) -> Due | None:
        """What is due, if the memory that an earlier schedule kept holds for this one. If not, history is replayed."""
        return None

    @abstractmethod
    def load(self, stored: Any) -> Memory:
        """A memory from its JSON value, or an empty one from ``None``."""

    @abstractmethod
    def dump(self, memory: Memory) -> Any:
        """A memory as a JSON value."""
