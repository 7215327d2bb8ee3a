"""Settles on one cause for a source, and on whether it is at risk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from airflow_timeliness.lineage.cause import Cause, CauseKind
from airflow_timeliness.lineage.outline import Node
from airflow_timeliness.lineage.prospect import Prospect
from airflow_timeliness.lineage.walk import Walk

_CATCH_UP_SLACK = timedelta(minutes=15)
"""On top of its usual lag, a source has so long to follow an upstream that is back."""


@dataclass(frozen=True)
class Diagnosis:
    deadline: datetime
    cause: Cause
    root: Node
    """Sources with one root share an incident. It outlasts the cause while the work catches up."""
    at_risk: bool = False
    eta: datetime | None = None
    back_by: datetime | None = None
    """Once the root is in order again: the time after which it no longer explains why the source is out."""


def diagnose(walk: Walk, name: str, earlier: Diagnosis | None = None) -> Diagnosis | None:
    """None for a source that is on its way with nothing wrong. ``earlier`` is what the last sweep found."""
    source, now = walk.facts.source(name), walk.now
    if source.deadline is None:
        return None
    prospect = walk.prospect(name)
    eta = prospect.eta
    is_overdue = source.is_overdue(now)
    at_risk = not is_overdue and (eta is None or eta.early > source.deadline)
    earlier = earlier if earlier and earlier.deadline == source.deadline else None

    cause = _most_telling(walk, name, prospect, earlier)
    if cause is None or (not cause.dag_id and cause.root == Node("source", name)):
        cause = Cause(kind=CauseKind.UNKNOWN, source=name)
    found = Diagnosis(source.deadline, cause, cause.root)
    if earlier and _is_catching_up(walk, name, earlier, found):
        found = _catching_up(earlier, found, now, eta.work if eta else timedelta(0))
    if not (is_overdue or at_risk or _is_trouble(found.cause)):
        return None
    is_known = eta is not None and eta.has_start and eta.has_lags
    likely = _next_minute(eta.likely) if eta and is_known else None
    return replace(found, cause=_through_upstream(walk, name, found), at_risk=at_risk, eta=likely)


def _most_telling(walk: Walk, name: str, prospect: Prospect, earlier: Diagnosis | None) -> Cause | None:
    """A failure of its own, or else the root that it had, so that it does not wander between two incidents."""
    if not prospect.troubles:
        return prospect.ordinary_cause()
    first = prospect.troubles[0]
    same = next((cause for cause in prospect.troubles if earlier and cause.root == earlier.root), first)
    is_worse = first.needs_a_person and not same.needs_a_person
    return first if is_worse or (first is not same and _is_own_failure(walk, name, first, same)) else same


def _is_own_failure(walk: Walk, name: str, cause: Cause, other: Cause) -> bool:
    own = walk.graph.delivering_dags(name)
    return cause.kind is CauseKind.FAILED and cause.dag_id in own and other.dag_id not in own


def _is_trouble(cause: Cause) -> bool:
    return not cause.is_ordinary and cause.kind is not CauseKind.UNKNOWN


def _is_catching_up(walk: Walk, name: str, earlier: Diagnosis, found: Diagnosis) -> bool:
    """Whether the earlier root is in order again, and nothing but the time that it cost keeps the source out."""
    root, cause = earlier.root, found.cause
    if root == found.root and (_is_trouble(cause) or not _is_trouble(earlier.cause)):
        return False
    if root.kind == "source" and (root.name == name or walk.facts.source(root.name).is_overdue(walk.now)):
        return False
    if cause.needs_a_person and cause.kind is not CauseKind.GAVE_UP:
        return False
    return earlier.back_by is None or walk.now <= earlier.back_by


def _catching_up(earlier: Diagnosis, found: Diagnosis, now: datetime, work: timedelta) -> Diagnosis:
    cause = found.cause
    if _is_trouble(earlier.cause) and earlier.cause.root == earlier.root and not cause.needs_a_person:
        cause = earlier.cause.model_copy(update={"over_at": earlier.cause.over_at or now, "late_upstream": None})
    return replace(found, cause=cause, root=earlier.root, back_by=earlier.back_by or now + work + _CATCH_UP_SLACK)


def _through_upstream(walk: Walk, name: str, found: Diagnosis) -> Cause:
    first, _, is_its_own = walk.graph.reach(found.cause.root)
    if (
        first
        and is_its_own
        and first not in (name, found.cause.source)
        and walk.facts.source(first).is_overdue(walk.now)
    ):
        return found.cause.model_copy(update={"late_upstream": first})
    return found.cause


def _next_minute(moment: datetime) -> datetime:
    return moment + (moment.replace(second=0, microsecond=0) - moment) % timedelta(minutes=1)
