"""Rules in files: finding one, reading it, and checking it with no connection and no DAG run."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateSyntaxError

from airflow_timeliness.delay.spec.document import MAX_CHARS, Spec, parse_text
from airflow_timeliness.delay.spec.placeholders import expand_dates
from airflow_timeliness.delay.spec.sections import loose_key
from airflow_timeliness.sql.errors import CheckError
from airflow_timeliness.sql.quoting import bracketed

_TEMPLATED = "<templated>"
# A value that only a run can fill in is taken on trust: one that is known to be good stands in for it.
_STAND_INS = {
    "maxinterval": "1 minute",
    "window": "data_interval",
    **dict.fromkeys(["fieldformat", "minrows", "during", "holidays", "timezone"]),
    **dict.fromkeys(["pass", "warn", "fail"], "= 0"),
}


def names_a_file(spec: object) -> bool:
    if isinstance(spec, str):
        return "\n" not in spec.strip() and spec.strip().lower().endswith((".yaml", ".yml", ".json"))
    return isinstance(spec, PathLike)


def find_file(name: str, folders: Iterable[str]) -> Path:
    places = list(dict.fromkeys(Path(folder, name.strip()) for folder in folders))
    if found := next((place for place in places if place.is_file()), None):
        return found
    raise CheckError(f"there is no rules file {' or '.join(map(str, places))}")


def read_file(path: str | PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8") as file:
            text = file.read(MAX_CHARS + 1)
    except UnicodeDecodeError:
        raise CheckError("the file is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise CheckError(f"the file cannot be read: {error.strerror}") from None
    if len(text) > MAX_CHARS:
        raise CheckError(f"the file is longer than the limit of {MAX_CHARS:,} characters")
    return text


def validate_file(path: str | PathLike[str]) -> list[str]:
    """Check a rules file and return its rules' names. A ``ValueError`` names the file, the rule and the key."""
    try:
        spec = Spec(_with_stand_ins(parse_text(_mask_templates(read_file(path)))))
        for where, sql in spec.filters.items():
            try:
                expanded = expand_dates(sql, datetime(2000, 1, 1, tzinfo=UTC))
                # With no engine to ask, there is no telling whether a backslash escapes a quote.
                if "\\" not in expanded:
                    bracketed(expanded)
            except CheckError as error:
                raise CheckError(f"{where}: filter: {error}") from None
    except CheckError as error:
        raise CheckError(f"{path}: {error}") from None
    return spec.rule_names


def _mask_templates(text: str) -> str:
    kept = []
    try:
        for line, kind, token in Environment(keep_trailing_newline=True).lex(text):
            if kind == "block_begin":
                raise CheckError(f"line {line}: a file with {{% ... %}} statements can only be checked by running it")
            # Line breaks stay, so that later messages count lines as the file does.
            kept.append(
                token if kind == "data" else _TEMPLATED if kind == "variable_begin" else "\n" * token.count("\n")
            )
    except TemplateSyntaxError as error:
        raise CheckError(f"line {error.lineno}: not a valid template: {error.message}") from None
    return "".join(kept)


def _with_stand_ins(value: Any, key: str = "") -> Any:
    if key in _STAND_INS and _TEMPLATED in str(value):
        return _STAND_INS[key]
    if isinstance(value, dict):
        return {name: _with_stand_ins(item, loose_key(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_stand_ins(item, key) for item in value]
    return value
