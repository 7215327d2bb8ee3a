"""Takes in an export. It adds and updates, never removes, and changes nothing unless the whole file is good."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from sqlalchemy import select

from airflow_timeliness.ledger.airflow import airflow_tables
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Ledger, Transaction, reads, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import locked, unlocked
from airflow_timeliness.ledger.sources.rulebook import (
    current_rule_text,
    follow_variable,
    writable_rule_text,
    write_rule,
)
from airflow_timeliness.ledger.sources.source import skips_of
from airflow_timeliness.ledger.transfer import entries, export_file
from airflow_timeliness.ledger.transfer.export_file import Place
from airflow_timeliness.ledger.transfer.format_1 import with_outages
from airflow_timeliness.ledger.transfer.merging import merge_history
from airflow_timeliness.rules.parsing import parse_rule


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
    """The sources that changed, or would. No source is locked for long, and a dry run locks none."""
    header, places = _places_of_sources(file, loose_names=ledger.engine.name == "mysql")
    # The first pass only reads, and finds whatever would stop the second half-way.
    changes = [_import_source(ledger, file, header, place, None) for place in progress(places, "Checking")]
    if not dry_run:
        changes = [_import_source(ledger, file, header, place, by) for place in progress(places, "Importing")]
    return [change for change in changes if change != Change(change.source, "kept", 0, 0, 0)]


def _places_of_sources(file: IO[bytes], *, loose_names: bool) -> tuple[entries.Header, list[Place]]:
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
    return header, list(places.values())


def _as_mysql_compares(name: str) -> str:
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(letter)
    )


def _import_source(ledger: Ledger, file: IO[bytes], header: entries.Header, place: Place, by: str | None) -> Change:
    """With nobody to do it ``by``, it only says what would change."""
    stream = (entry for _, entry in export_file.read(file, place))
    entry = next(stream)
    assert isinstance(entry, entries.Source)
    rows = _history_rows(stream)
    if header.timeliness_export == 1:
        rows = with_outages(rows, entry.skips)
    try:
        rule, skips = _merge_rule_and_skips(ledger, entry, by) if by else _compare_rule_and_skips(ledger, entry)
        added = merge_history(ledger, entry.source, rows, dry_run=by is None)
    except (LedgerError, ValueError) as error:
        raise place.error(error) from None
    change = Change(entry.source, rule, skips, added[entries.Delivery], added[entries.Alert])
    if by and (skips or change.deliveries or change.alerts):
        _audit(ledger, change, by)
    return change


@writes
def _audit(tx: Transaction, change: Change, by: str) -> None:
    airflow_tables.audit(tx, "imported", by, **vars(change))


def _history_rows(stream: Iterator[entries.Entry]) -> Iterator[entries.HistoryRow]:
    for entry in stream:
        if not isinstance(entry, entries.HistoryRow):
            return
        yield entry


@reads
def _compare_rule_and_skips(tx: Transaction, entry: entries.Source) -> tuple[str, int]:
    source = unlocked(tx, entry.source)
    return _rule_change(tx, entry), len(_changed_skips(tx, source.id if source else None, entry.skips))


@writes
def _merge_rule_and_skips(tx: Transaction, entry: entries.Source, by: str) -> tuple[str, int]:
    rule_change = _rule_change(tx, entry)
    with locked(tx, entry.source, create=True) as source:
        skips = _changed_skips(tx, source.id, entry.skips)
        for skip, stored_id in skips:
            if stored_id is None:
                tx.insert(tables.skip, source_id=source.id, **skip.model_dump())
            else:
                # It was in force here until now, and its past deadlines must not come back.
                tx.update_all(tables.skip, {stored_id: {"cancelled_at": source.now, "cancelled_by": skip.cancelled_by}})
        source.skips = skips_of(tx, [source.id])[source.id]
        if rule_change == "kept":
            follow_variable(source)
        else:
            write_rule(source, _rule_text(entry) or "", by=by)
        source.ensure_deadline()
        if skips:
            restored = source.state.restoring(source.history, source.skips, source.now)
            source.state = restored.skipping(source.skips, source.now)
    return rule_change, len(skips)


def _rule_text(entry: entries.Source) -> str | None:
    return json.dumps(entry.rule, ensure_ascii=False) if isinstance(entry.rule, dict) else entry.rule


def _rule_change(tx: Transaction, entry: entries.Source) -> str:
    text = _rule_text(entry)
    if text is None or text == current_rule_text(tx, entry.source).text:
        return "kept"
    parse_rule(text)
    return "changed" if writable_rule_text(tx, entry.source).origin else "added"


def _changed_skips(
    tx: Transaction, source_id: int | None, skips: list[entries.Skip]
) -> list[tuple[entries.Skip, int | None]]:
    """Those that are new, and those that have been cancelled since they were stored, with the stored one's id."""
    stored = tx.db.execute(select(tables.skip).where(tables.skip.c.source_id == source_id))
    known = {(row.starts_at, row.ends_at, row.declared_at): row for row in stored}
    offered = {(skip.starts_at, skip.ends_at, skip.declared_at): skip for skip in skips}
    return [
        (skip, known[key].id if key in known else None)
        for key, skip in offered.items()
        if key not in known or (skip.cancelled_at and not known[key].cancelled_at)
    ]
