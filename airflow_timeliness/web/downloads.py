"""Histories and reports as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Annotated

from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from airflow_timeliness.web.parameters import Zone


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


@dataclass(frozen=True)
class CsvWriter:
    zone: tzinfo
    has_bom: bool

    def download(self, title: str, header: Sequence[str], batches: Iterable[Iterable[Sequence[object]]]) -> CsvResponse:
        """Holds one batch of rows at a time."""
        filename = re.sub(r"[^A-Za-z0-9._-]+", "_", title)
        headers = {"Content-Disposition": f'attachment; filename="{filename}.csv"', "Cache-Control": "no-store"}
        return CsvResponse(self._chunks(header, batches), headers=headers)

    def _chunks(self, header: Sequence[str], batches: Iterable[Iterable[Sequence[object]]]) -> Iterator[str]:
        yield "\ufeff" * self.has_bom + self._lines([header])
        yield from map(self._lines, batches)

    def _lines(self, rows: Iterable[Sequence[object]]) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(self._cell, row) for row in rows)
        return text.getvalue()

    def _cell(self, value: object) -> object:
        if isinstance(value, str):
            # A spreadsheet would run it as a formula.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return value.astimezone(self.zone).isoformat() if isinstance(value, datetime) else value


async def _writer(
    zone: Zone,
    bom: Annotated[
        bool, Query(description="Start with a byte-order mark, which tells Excel that it is UTF-8.")
    ] = False,
) -> CsvWriter:
    return CsvWriter(zone, bom)


Csv = Annotated[CsvWriter, Depends(_writer)]
