"""Reads the number of rows from whatever a profiling task returned."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real

# Templates turn a SQL result into text such as "[(42,)]" or "[[Decimal('42')]]".
_ONE_CELL_TEXT = re.compile(r"""[\s\[(]*(?:Decimal\()?['"]?(\d{1,19})(?:\.00?)?['"]?(?:,?\s*[\])])*\s*""")


def only_cell(result: object) -> object:
    """The value in a one-cell SQL result. Anything else stays as it is."""
    cell = result
    for _ in range(3):
        values = list(cell.values()) if isinstance(cell, Mapping) else cell
        if isinstance(values, Sequence) and not isinstance(values, str | bytes) and len(values) == 1:
            cell = values[0]
    return cell


def row_count(result: object) -> int:
    cell = only_cell(result)
    if isinstance(cell, str) and (match := _ONE_CELL_TEXT.fullmatch(cell)):
        cell = int(match[1])
    if isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
        count = Decimal(str(cell))
        if count.is_finite() and 0 <= count < 2**63 and count == int(count):
            return int(count)
    missing = " Did the profiling task return its count?" if str(result) in ("", "None") else ""
    raise ValueError(
        f"rows is {result!r:.100}, which is not a number of rows.{missing} "
        "Give a whole number, its text or a one-cell SQL result such as [(42,)], or leave rows out."
    )
