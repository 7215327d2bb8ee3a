"""What stands between now and some event, and how the prospects of its parts add up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from airflow_timeliness.lineage.cause import DEAD_ENDS, HALTS, Cause, CauseKind
from airflow_timeliness.lineage.estimates import Eta

# A source with thousands of upstreams needs no more, and each step downstream would copy them all.
_MOST_TROUBLES = 20


class Prospect(NamedTuple):
    eta: Eta | None
    """None if it will not happen until someone steps in."""
    troubles: tuple[Cause, ...] = ()
    """What is wrong on the way to it, the most telling first."""
    waiting: Cause | None = None
    """What it waits for in the ordinary course of things."""

    @property
    def is_under_way(self) -> bool:
        return self.waiting is not None and self.waiting.kind in (CauseKind.RUNNING, CauseKind.QUEUED)

    def ordinary_cause(self) -> Cause | None:
        return self.waiting and self.waiting.model_copy(update={"is_ordinary": True})


def unknown(now: datetime, waiting: Cause | None = None) -> Prospect:
    """It may happen at any moment."""
    return Prospect(Eta.at(now, has_start=False), waiting=waiting)


def blocked(*causes: Cause) -> Prospect:
    return Prospect(None, causes)


def all_of(parts: Sequence[Prospect]) -> Prospect:
    if len(parts) == 1:
        return parts[0]
    last_first = sorted(parts, key=_lateness, reverse=True)
    etas = [part.eta for part in parts if part.eta]
    return Prospect(
        Eta.last_of(etas) if len(etas) == len(parts) else None,
        ranked(cause for part in last_first for cause in part.troubles),
        next((part.waiting for part in last_first if part.waiting), None),
    )


def any_of(ways: Sequence[Prospect]) -> Prospect:
    """The quickest way counts. What is wrong with the others matters only while nothing is happening on it."""
    best = min(ways, key=_lateness)
    if best.eta and (best.troubles or best.is_under_way):
        return best
    troubles = [cause for way in ways for cause in way.troubles]
    # A DAG that is halted beside one that ran has most likely been replaced by it.
    return best._replace(troubles=ranked(sorted(troubles, key=lambda cause: cause.kind in HALTS)))


def after_dead_end(ended: Prospect, next_run: Prospect) -> Prospect:
    """One run will not get there, so the next has to. Trouble that has come up since then is the news."""
    ended_at = max(filter(None, (cause.at for cause in ended.troubles)), default=None)
    newer = [cause for cause in next_run.troubles if ended_at and cause.at and cause.at > ended_at]
    troubles = ranked([*newer, *ended.troubles, *next_run.troubles])
    return Prospect(next_run.eta if next_run.eta and next_run.eta.has_start else None, troubles, next_run.waiting)


def ranked(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """One for each root, in their order, but with those that need a person first."""
    by_root: dict[object, Cause] = {}
    for cause in causes:
        by_root.setdefault(cause.root, cause)
    return tuple(sorted(by_root.values(), key=lambda cause: not cause.needs_a_person)[:_MOST_TROUBLES])


def still_in_the_way(prospect: Prospect, successes: Sequence[datetime], now: datetime) -> Prospect:
    """Without the trouble that something has shown it can do without, by its successes since (newest first)."""

    def matters(cause: Cause) -> bool:
        # One success follows a DAG's last run in any case. It takes a second to show that the DAG is not needed.
        proof = successes[1:] if cause.kind in HALTS else successes if cause.kind in DEAD_ENDS else ()
        return not (cause.at and proof and proof[0] > cause.at)

    troubles = tuple(filter(matters, prospect.troubles))
    return prospect._replace(troubles=troubles) if troubles or prospect.eta else unknown(now, prospect.waiting)


def _lateness(prospect: Prospect) -> float:
    return prospect.eta.likely.timestamp() if prospect.eta else float("inf")
