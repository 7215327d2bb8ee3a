"""Finds text in any letter case. A database's own ``lower`` may know only A to Z, as SQLite's does."""

from __future__ import annotations

import unicodedata

from sqlalchemy import ColumnElement


def contains(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return column.regexp_match(_pattern(text))


def equals(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return column.regexp_match(f"^{_pattern(text)}$")


def _pattern(text: str) -> str:
    """In the syntax that Python, PostgreSQL and MySQL share."""
    return "".join(map(_any_case, unicodedata.normalize("NFC", text)))


def _any_case(character: str) -> str:
    if character.isascii() and character.isprintable() and not character.isalnum():
        return f"\\{character}"
    cases = {character, character.lower(), character.upper(), character.casefold()}
    # A name that was typed on a Mac may hold its accents as characters of their own.
    spellings = sorted(cases | {unicodedata.normalize("NFD", case) for case in cases})
    return f"(?:{'|'.join(spellings)})" if len(spellings) > 1 else character
