"""Names in double quotes, on engines that take them for text.

There, ``"dev" = 'a'`` compares two texts. It matches no row, and so would pass any check.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import Dialect, exp, parse_one
from sqlglot.errors import SqlglotError


class Word(NamedTuple):
    start: int
    end: int
    text: str


def takes_them_for_text(dialect: Dialect) -> bool:
    # SQLite does so only where there is no such column.
    return dialect == "sqlite" or '"' in dialect.tokenizer_class.QUOTES


def meant_as_columns(sql: str, dialect: Dialect) -> list[list[Word]]:
    """For each comparison that names no column otherwise, the words that it has in double quotes."""
    words = [
        Word(t.start, t.end, t.text)
        for t in dialect.tokenize(sql)
        if sql[t.start] == '"' and re.match(r"[^\W\d]", t.text)
    ]
    stand_ins = {f"tl_quoted_{number}": word for number, word in enumerate(words)}
    try:
        tree = parse_one(replaced(sql, [(word, name) for name, word in stand_ins.items()]), dialect=dialect)
    except (SqlglotError, RecursionError):
        return []  # The engine may know syntax that sqlglot does not.
    # A subquery's columns are another table's, so of an IN only what is looked up in it counts.
    parts = (part.this if isinstance(part, exp.In) and part.args.get("query") else part for part in _comparisons(tree))
    named = [[c.sql() for c in part.find_all(exp.Column)] for part in parts if not part.find(exp.Select)]
    return [sorted(stand_ins[name] for name in names) for names in named if names and set(names) <= set(stand_ins)]


def replaced(sql: str, changes: list[tuple[Word, str]]) -> str:
    for word, text in sorted(changes, reverse=True):
        sql = sql[: word.start] + text + sql[word.end + 1 :]
    return sql


def _comparisons(tree: exp.Expr) -> Iterator[exp.Expr]:
    joining = (exp.Connector, exp.Not, exp.Paren)
    return (node for node in tree.walk(prune=lambda n: not isinstance(n, joining)) if not isinstance(node, joining))
