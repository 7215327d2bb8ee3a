"""Faults that no retry can mend."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class CheckError(ValueError):
    """The rule or the data does not allow a count. The message names the cause."""


def brief(value: object, limit: int = 80) -> str:
    """Show a user's value in a message, on one line and at a readable length."""
    shown = repr(value) if isinstance(value, str | bytes) else " ".join(str(value).split())
    return shown if len(shown) <= limit else f"{shown[:limit]}..."


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest known name, or else the first few."""
    known = list(known)
    if close := get_close_matches(name[:200], known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}"
