"""Goes through a whole file once, with no database, and says what it holds and where."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, NoReturn

from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.transfer import entries, export_file
from airflow_timeliness.ledger.transfer.export_file import Place


@dataclass(frozen=True)
class Listed:
    source: str
    rule: str | None
    place: Place


@dataclass
class Contents:
    header: entries.Header
    sources: list[Listed]
    policies: str | None = None


def _stop(error: LedgerError) -> NoReturn:
    raise error from None


def contents_of(
    file: IO[bytes], *, loose_names: bool = False, on_error: Callable[[LedgerError], None] = _stop
) -> Contents:
    """If ``on_error`` returns, the entry at fault is passed over."""
    _, header = next(export_file.read(file, Place()), (None, None))
    if not isinstance(header, entries.Header):
        raise LedgerError(f"This is no export. One starts with the line timeliness_export: {entries.FORMAT_VERSION}")
    stream = export_file.read(file, Place(), on_error)
    next(stream)
    contents = Contents(header, [])
    places: dict[tuple[bool, str], Place] = {}
    last: entries.Entry = header
    for place, entry in stream:
        if isinstance(entry, entries.Source):
            is_loose = loose_names and entry.rule is not None
            key = is_loose, _as_mysql_compares(entry.source) if is_loose else entry.source
            if places.setdefault(key, place) == place:
                contents.sources.append(Listed(entry.source, entries.as_text(entry.rule), place))
            else:
                how = ", as MySQL compares the keys of Variables" if is_loose else ""
                on_error(place.error(f"The source {entry.source!r} is already at line {places[key].line:,}{how}."))
        elif isinstance(entry, entries.Policies):
            if contents.policies is not None:
                on_error(place.error("The file has policies already. Put all their entries in one list."))
            given = entry.policies
            contents.policies = given if isinstance(given, str) else export_file.as_yaml(given)
        elif isinstance(entry, entries.Header) or not (
            isinstance(entry, entries.End) or isinstance(last, entries.Source | entries.HistoryRow)
        ):
            on_error(place.error("A source must come here."))
        last = entry
    if header.history and not isinstance(last, entries.End):
        on_error(LedgerError("The file ends before its last line. Export or copy it again."))
    return contents


def _as_mysql_compares(name: str) -> str:
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(letter)
    )
