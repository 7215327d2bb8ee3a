"""Histories and reports as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from fastapi.responses import StreamingResponse


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


def csv_download(title: str, header: Sequence[str], batches: Iterable[Iterable[Sequence[object]]]) -> CsvResponse:
    """Holds one batch of rows at a time."""
    filename = re.sub(r"[^A-Za-z0-9._-]+", "_", title)
    headers = {"Content-Disposition": f'attachment; filename="{filename}.csv"', "Cache-Control": "no-store"}
    return CsvResponse(_chunks(header, batches), headers=headers)


def _chunks(header: Sequence[str], batches: Iterable[Iterable[Sequence[object]]]) -> Iterator[str]:
    yield _lines([header])
    yield from map(_lines, batches)


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run it as a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return value.isoformat() if isinstance(value, datetime) else value
