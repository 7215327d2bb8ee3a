"""Takes in an export. It adds and updates, never removes, and changes nothing unless the whole file is good."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from sqlalchemy import select

from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import LockedSource, locked
from airflow_timeliness.ledger.sources.rulebook import current_rule_text, follow_variable, write_rule
from airflow_timeliness.ledger.transfer import entries, export_file
from airflow_timeliness.ledger.transfer.export_file import Place
from airflow_timeliness.ledger.transfer.merging import HistoryMerge


@dataclass(frozen=True)
class Change:
    source: str
    rule: str
    """``added``, ``changed`` or ``kept``."""
    skips: int
    deliveries: int
    alerts: int


Progress = Callable[[list[Place], str], Iterable[Place]]


def import_file(
    ledger: Ledger, file: IO[bytes], *, by: str, dry_run: bool = False, progress: Progress = lambda places, _: places
) -> list[Change]:
    """The sources that changed, or would. Each has a transaction of its own, so that recording goes on meanwhile."""
    places = _places_of_sources(file, loose_names=ledger.engine.name == "mysql")
    # The rehearsal is the import itself, rolled back: what passes it will not fail half-way.
    changes = [_import_source(ledger, file, place, by, keep=False) for place in progress(places, "Checking")]
    if not dry_run:
        changes = [_import_source(ledger, file, place, by, keep=True) for place in progress(places, "Importing")]
    return [change for change in changes if change != Change(change.source, "kept", 0, 0, 0)]


def _places_of_sources(file: IO[bytes], *, loose_names: bool) -> list[Place]:
    stream = export_file.read(file, Place())
    _, header = next(stream, (None, None))
    if not isinstance(header, entries.Header):
        raise LedgerError(f"This is no export. One starts with the line timeliness_export: {entries.FORMAT_VERSION}")
    places: dict[tuple[bool, str], Place] = {}
    last: entries.Entry = header
    for place, entry in stream:
        if isinstance(entry, entries.Source):
            is_loose = loose_names and entry.rule is not None
            key = is_loose, _as_mysql_compares(entry.source) if is_loose else entry.source
            if key in places:
                how = ", as MySQL compares the keys of Variables" if is_loose else ""
                raise place.error(f"The source {entry.source!r} is already at line {places[key].line:,}{how}.")
            places[key] = place
        elif isinstance(entry, entries.Header) or not (places or isinstance(entry, entries.End)):
            raise place.error("A source must come here.")
        last = entry
    if header.history and not isinstance(last, entries.End):
        raise LedgerError("The file ends before its last line. Export or copy it again.")
    return list(places.values())


def _as_mysql_compares(name: str) -> str:
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(letter)
    )


@writes
def _import_source(tx: Transaction, file: IO[bytes], place: Place, by: str, *, keep: bool) -> Change:
    stream = (entry for _, entry in export_file.read(file, place))
    entry = next(stream)
    assert isinstance(entry, entries.Source)
    try:
        with locked(tx, entry.source, create=True) as source:
            skips = _merge_skips(source, entry.skips)
            rule = _merge_rule(source, entry.rule, by)
            if skips:
                source.state = source.state.restoring(source.history, source.skips, source.now).skipping(source.skips)
            added = HistoryMerge(source).take(_history_rows(stream))
    except (LedgerError, ValueError) as error:
        raise place.error(error) from None
    change = Change(entry.source, rule, skips, added[entries.Delivery], added[entries.Alert])
    if skips or change.deliveries or change.alerts:
        airflow_tables.audit(tx, "imported", by, **vars(change))
    if not keep:
        tx.db.rollback()
    return change


def _history_rows(stream: Iterator[entries.Entry]) -> Iterator[entries.HistoryRow]:
    for entry in stream:
        if not isinstance(entry, entries.HistoryRow):
            return
        yield entry


def _merge_rule(source: LockedSource, rule: str | dict[str, Any] | None, by: str) -> str:
    current = current_rule_text(source.tx, source.name)
    text = json.dumps(rule, ensure_ascii=False) if isinstance(rule, dict) else rule
    if text is None or text == current.text:
        follow_variable(source)
        outcome = "kept"
    else:
        write_rule(source, text, by=by)
        outcome = "changed" if current.origin else "added"
    source.ensure_deadline()
    return outcome


def _merge_skips(source: LockedSource, skips: list[entries.Skip]) -> int:
    skip = tables.skip.c
    stored = source.tx.db.execute(select(tables.skip).where(skip.source_id == source.id))
    known = {(row.starts_at, row.ends_at, row.declared_at): row for row in stored}
    changed = 0
    for key, entry in {(entry.starts_at, entry.ends_at, entry.declared_at): entry for entry in skips}.items():
        if key not in known:
            source.tx.insert(tables.skip, source_id=source.id, **entry.model_dump())
        elif entry.cancelled_at and not known[key].cancelled_at:
            # It was in force here until now, and its past deadlines must not come back.
            cancellation = {"cancelled_at": source.now, "cancelled_by": entry.cancelled_by}
            source.tx.db.execute(tables.skip.update().where(skip.id == known[key].id).values(cancellation))
        else:
            continue
        changed += 1
    return changed
