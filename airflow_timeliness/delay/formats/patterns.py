"""Java-style date patterns, such as ``dd/MM/yyyy HH:mm:ss``."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

from airflow_timeliness.common.text import quoted
from airflow_timeliness.sql.errors import CheckError

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
OFFSET_HOURS = "[+-](0[0-9]|1[0-5])"
_MAX_LENGTH = 100


@dataclass(frozen=True)
class Piece:
    """A field of a pattern, or the text between two."""

    letters: str
    """As written: ``yyyy``, or the literal text."""
    regex: str
    field: str | None = None
    width: int | None = None
    """Set where the piece always takes this many characters and SQL can read them."""


def _fields() -> dict[str, Piece]:
    def digits(letters: str, field: str, width: int) -> Piece:
        return Piece(letters, f"[0-9]{{{width}}}", field, width)

    def names(letters: str, field: str, choices: list[str], length: int | None = None) -> Piece:
        return Piece(letters, f"(?i:{'|'.join(name[:length] for name in choices)})", field)

    units = {"M": "month", "d": "day", "H": "hour", "m": "minute", "s": "second"}
    pieces = [
        *(digits(letters, "year", 4) for letters in ("y", "yyyy", "u", "uuuu")),
        *(digits(letters, "year", 2) for letters in ("yy", "uu")),
        *(digits(letter * 2, field, 2) for letter, field in units.items()),
        *(Piece(letter, "[0-9]{1,2}", field) for letter, field in units.items()),
        *(digits("S" * width, "fraction", width) for width in range(1, 10)),
        Piece("h", "1[0-2]|0?[1-9]", "hour"),
        Piece("hh", "1[0-2]|0[1-9]", "hour"),
        names("a", "half", ["am", "pm"]),
        names("MMM", "month", MONTHS, 3),
        names("MMMM", "month", MONTHS),
        *(names(letters, "weekday", WEEKDAYS, 3) for letters in ("E", "EE", "EEE")),
        names("EEEE", "weekday", WEEKDAYS),
    ]
    for minutes, with_zulu, without_zulu in [
        ("([0-5][0-9])?", ["X"], ["x"]),
        ("[0-5][0-9]", ["XX"], ["xx", "Z", "ZZ", "ZZZ"]),
        (":[0-5][0-9]", ["XXX", "ZZZZZ"], ["xxx"]),
    ]:
        pieces += [Piece(letters, f"Z|{OFFSET_HOURS}{minutes}", "offset") for letters in with_zulu]
        pieces += [Piece(letters, f"{OFFSET_HOURS}{minutes}", "offset") for letters in without_zulu]
    return {piece.letters: piece for piece in pieces}


_FIELDS = _fields()
_TOKEN = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)
_MEANT = {"Y": "yyyy for the year", "D": "dd for the day of the month", "z": "XXX for an offset such as +01:00"}
_LARGEST_FIRST = ["year", "month", "day", "hour", "minute", "second", "fraction"]


def split_pattern(pattern: str) -> list[Piece]:
    """Take a pattern apart, refusing one that cannot mean what its author wanted."""
    try:
        if len(pattern) > _MAX_LENGTH:
            raise CheckError(f"is longer than {_MAX_LENGTH} characters")
        if "%" in pattern:
            raise CheckError("looks like strftime; write it in Java's style, such as 'yyyy-MM-dd HH:mm:ss'")
        pieces = [_piece(token[0]) for token in _TOKEN.finditer(pattern)]
        _check_sense(pieces)
    except CheckError as error:
        raise CheckError(f"the pattern {quoted(pattern)} {error}") from None
    return pieces


def _piece(token: str) -> Piece:
    if token in _FIELDS:
        return _FIELDS[token]
    if token in ("[", "]"):
        return Piece(token, "(?:" if token == "[" else ")?")
    if token == "'":
        raise CheckError("has a quote that is never closed")
    if token.isascii() and token.isalpha():
        advice = _MEANT.get(token[0], "quotes around literal text, as in 'T'")
        raise CheckError(f"has {token!r}, which is not supported; use {advice}")
    text = (token[1:-1].replace("''", "'") or "'") if token.startswith("'") else token
    if re.fullmatch("[-/:., A-Za-z]+", text):
        # No backslash, which each engine's string literals treat in their own way.
        return Piece(text, text.replace(".", "[.]"), width=len(text))
    return Piece(text, re.escape(text))


def _check_sense(pieces: list[Piece]) -> None:
    fields = [piece.field for piece in pieces if piece.field]
    case_advice = "MM is the month and mm the minute, ss the second and SSS its fraction"
    if twice := next((field for field in fields if fields.count(field) > 1), None):
        raise CheckError(f"has the {twice} twice; {case_advice}")
    if "year" not in fields and "hour" not in fields:
        raise CheckError("has neither a year nor an hour")
    for larger, smaller in pairwise(_LARGEST_FIRST):
        time_of_day_only = smaller == "hour" and "year" not in fields
        if smaller in fields and larger not in fields and not time_of_day_only:
            raise CheckError(f"has a {smaller} but no {larger}; {case_advice}")
    if any(piece.field == "hour" and piece.letters[0] == "h" for piece in pieces) != ("half" in fields):
        raise CheckError("needs HH for the 24-hour clock, or both hh and a (AM or PM)")
    try:
        re.compile("".join(f"(?:{piece.regex})" if piece.field else piece.regex for piece in pieces))
    except re.error:
        raise CheckError("has a square bracket with no partner") from None
