"""Faults that no retry can mend."""

from __future__ import annotations


class CheckError(ValueError):
    """A task's arguments or the table's data do not allow an answer. The message names the cause."""
