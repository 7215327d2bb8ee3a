"""What is remembered of the gaps between a source's deliveries."""

from __future__ import annotations

import base64
import zlib
from datetime import datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime, field_serializer, field_validator

from airflow_timeliness.schedule.learned.stored import Stored
from airflow_timeliness.schedule.learned.units import DAY_SECONDS, MINUTE_SECONDS, WEEK_SECONDS

GAPS_REMEMBERED_DAYS = 35
"""Five of each weekday, so that their median survives two bad ones."""
BLOCK_SECONDS = 8 * MINUTE_SECONDS
"""Of the gaps that start within this time, only the longest is kept. So a burst leaves no trace, and a source that
delivers every second costs no more than one that does every minute. A quarter-hourly one keeps all its gaps."""
MOST_GAPS = 22 * DAY_SECONDS // BLOCK_SECONDS
"""The busiest source still has three of each weekday."""

_GAP = np.dtype([("start", "<i8"), ("length", "<i4"), ("expected", "<i4")])


class GapLog(Stored):
    packed: bytes = b""
    """The rows of ``table``. As JSON numbers, they would cost more to read and write than a prediction does."""
    last_at: AwareDatetime | None = None
    """The latest delivery that met a slot, which a repair does not."""
    block_start: int = 0
    """The wall time of the delivery that began the latest block."""

    @field_serializer("packed", when_used="json")
    def _compressed(self, packed: bytes) -> str:
        """The row is written again with each delivery. Steps between starts, a byte at a time, compress well."""
        table = self.table.copy()
        table["start"] = np.diff(table["start"], prepend=0)
        return base64.b64encode(zlib.compress(table.view(np.uint8).reshape(-1, _GAP.itemsize).T.tobytes(), 1)).decode()

    @field_validator("packed", mode="plain")
    @classmethod
    def _expanded(cls, text: Any) -> bytes:
        stream = zlib.decompressobj()
        try:
            data = stream.decompress(base64.b64decode(text), MOST_GAPS * _GAP.itemsize + 1)
        except (zlib.error, TypeError) as error:
            raise ValueError(f"the gaps are damaged: {error}") from None
        if not stream.eof:
            raise ValueError("the gaps are cut short, or too many")
        table = np.frombuffer(np.frombuffer(data, np.uint8).reshape(_GAP.itemsize, -1).T.tobytes(), _GAP).copy()
        table["start"] = table["start"].cumsum()
        return table.tobytes()

    @property
    def table(self) -> NDArray[Any]:
        """Oldest first: each gap's wall time at its start, its length, and the length that was expected, or zero."""
        return np.frombuffer(self.packed, _GAP)

    def would_keep(self, length: int) -> bool:
        """Whether the gap that is now ending is the longest of its block."""
        return not self._block_has_gap() or length > self.table["length"][-1]

    def with_gap(self, start: int, length: int, expected: int) -> Self:
        earlier = self.table[:-1] if self._block_has_gap() else self.table
        too_old = int(earlier["start"].searchsorted(start - (GAPS_REMEMBERED_DAYS + 1) * DAY_SECONDS))
        kept = earlier[max(too_old, len(earlier) + 1 - MOST_GAPS) :]
        row = np.array([(max(start, self.block_start), length, expected)], _GAP)
        return self.but(packed=kept.tobytes() + row.tobytes())

    def with_delivery(self, at: datetime, wall: int) -> Self:
        begins_block = self.last_at is None or wall >= self.block_start + BLOCK_SECONDS
        log = self.but(last_at=at, block_start=wall if begins_block else self.block_start)
        if not self.packed:
            return log
        start, length, _ = self.table[-1].item()
        if (weeks := (wall - start - length) // WEEK_SECONDS) < 1:
            return log
        # The past moves forward over a long outage or skip, so that the source comes back with its rhythm known.
        table = self.table.copy()
        table["start"] += weeks * WEEK_SECONDS
        return log.but(packed=table.tobytes())

    def _block_has_gap(self) -> bool:
        return bool(self.packed) and self.table["start"][-1] >= self.block_start
