"""Declares that no delivery is coming, and takes that back."""

from __future__ import annotations

from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import select

from airflow_timeliness.common.names import variable_key
from airflow_timeliness.common.times import in_utc
from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.errors import LedgerError, NotFound
from airflow_timeliness.ledger.sources.lock import locked, source_id
from airflow_timeliness.ledger.sources.rulebook import catch_up, caught_up, follow_variable
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.ledger.views.status import has_tag
from airflow_timeliness.schedule.terms import Skip

LONGEST_SKIP = timedelta(days=731)
FURTHEST_SKIP = timedelta(days=3660)
MAX_REASON_CHARS = 2000

_skip = tables.skip.c
_SKIPS = select(tables.skip, tables.source.c.name.label("source")).join_from(tables.skip, tables.source)


class DeclaredSkip(BaseModel):
    id: int
    source: str
    starts_at: datetime
    ends_at: datetime
    reason: str
    declared_at: datetime
    declared_by: str
    cancelled_at: datetime | None = None
    cancelled_by: str | None = None


class _NothingToSkip(LedgerError):
    pass


@writes
def skip_source(
    tx: Transaction, name: str, *, by: str, reason: str = "", start: datetime | None = None, end: datetime | None = None
) -> DeclaredSkip:
    """Without a span, skip the pending deadline. Without a start, the span takes in the pending deadline."""
    with caught_up(tx, name) as source:
        return _declare(source, by, reason, start, end)


@writes
def skip_tag(
    tx: Transaction, tag: str, *, by: str, reason: str = "", start: datetime | None = None, end: datetime | None = None
) -> list[DeclaredSkip]:
    """The same for every source with the tag that has something to skip."""
    source = tables.source.c
    tagged = select(source.name).join(tables.rule, tables.rule.c.id == source.rule_id).where(has_tag(tag))
    names = tx.db.scalars(tagged.order_by(source.id)).all()
    if not names:
        raise NotFound(f"No source has the tag {tag!r}.")
    tx.ask_backend([variable_key(name) for name in names])
    declared = []
    for name in names:
        with locked(tx, name) as tagged_source:
            catch_up(tagged_source)
            try:
                declared.append(_declare(tagged_source, by, reason, start, end))
            except _NothingToSkip:
                continue
    if not declared:
        raise LedgerError(f"No source with the tag {tag!r} has a deadline to skip there.")
    return declared


def _declare(source: LockedSource, by: str, reason: str, start: datetime | None, end: datetime | None) -> DeclaredSkip:
    if len(reason) > MAX_REASON_CHARS or "\0" in reason:
        raise LedgerError(f"A reason is text of at most {MAX_REASON_CHARS:,} characters.")
    span = _span(source, *(moment and _in_zone_of(source, moment) for moment in (start, end)))
    source.skips = [*source.skips, span]
    source.state = source.state.skipping(source.skips, source.now)
    facts = {"starts_at": span.starts_at, "ends_at": span.ends_at, "reason": reason}
    airflow_tables.audit(source.tx, "skip_declared", by, source=source.name, **facts)
    facts |= {"declared_at": source.now, "declared_by": by}
    skip_id = source.tx.insert(tables.skip, source_id=source.id, **facts)
    return DeclaredSkip.model_validate(facts | {"id": skip_id, "source": source.name})


def _in_zone_of(source: LockedSource, moment: datetime) -> datetime:
    """A time without an offset is in the zone of the source's deadlines."""
    return in_utc(moment if moment.tzinfo else moment.replace(tzinfo=source.state.rule.zone))


def _span(source: LockedSource, start: datetime | None, end: datetime | None) -> Skip:
    due, now = source.state.due, source.now
    if end is None:
        if start is not None:
            raise LedgerError("A skip with a start also needs an end.")
        if plain := source.state.plain_skip(now):
            return plain
        raise _NothingToSkip(f"{source.name!r} has no pending deadline: it is disabled, or has had no delivery.")
    if start is not None and end < start:
        raise LedgerError("The skip ends before it starts.")
    if end > now + FURTHEST_SKIP or end - (start or now) > LONGEST_SKIP:
        raise LedgerError("A skip lasts at most two years and ends within ten. To retire a source, set enabled: false.")
    if start is None or (start <= now <= end and source.state.is_overdue(now)):
        # Like a plain skip, one that is in force at once ends an outage.
        start = min(start or now, due.expected_at if due else now)
    span = Skip(start, end)
    if end < now and not (due and span.covers(due)):
        raise _NothingToSkip("The skip lies wholly in the past, where it changes nothing.")
    return span


@writes
def cancel_skip(tx: Transaction, skip_id: int, *, by: str) -> DeclaredSkip:
    """Restore the skip's deadlines that are still ahead."""
    this = _SKIPS.where(_skip.id == skip_id)
    found = tx.db.execute(this).first()
    if found is None:
        raise NotFound(f"There is no skip {skip_id}.")
    with locked(tx, found.source) as source:
        update = tables.skip.update().where(_skip.id == skip_id, _skip.cancelled_at.is_(None))
        if tx.db.execute(update.values(cancelled_at=source.now, cancelled_by=by)).rowcount:
            follow_variable(source)
            source.state = source.state.restoring(source.history, source.skips, source.now)
            airflow_tables.audit(tx, "skip_cancelled", by, source=source.name, skip=skip_id)
    return DeclaredSkip.model_validate(dict(tx.db.execute(this).mappings().one()))


@reads
def list_skips(tx: Transaction, source: str | None = None, *, tag: str | None = None) -> list[DeclaredSkip]:
    """Newest first."""
    query = _SKIPS if source is None else _SKIPS.where(_skip.source_id == source_id(tx, source))
    if tag is not None:
        query = query.join(tables.rule, tables.rule.c.id == tables.source.c.rule_id).where(has_tag(tag))
    return [DeclaredSkip.model_validate(dict(row)) for row in tx.db.execute(query.order_by(_skip.id.desc())).mappings()]
