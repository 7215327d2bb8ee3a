"""Reads JSON or YAML that a person typed: bounded in size, and without YAML 1.1's surprises.

Only ``true``, ``false``, ``null`` and decimal numbers are anything but text. ``22:00``, ``NO``, ``on`` and
``2026-12-25`` stay as typed, and ``010`` is ten.

The parser is libyaml's, through PyYAML. Of ruamel.yaml's two, one refuses a tab after a value and the other
``{time: 22:00}``, and both would still need their dates, hexadecimal numbers and the like switched off.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, ClassVar

import yaml

MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_HINTS = {
    "```": "remove the Markdown code fence",
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break spaces, which copying from a page leaves, with plain ones",
}


def load(text: str, *, max_chars: int) -> Any:
    """Return the value of a JSON or YAML text, or raise a ``ValueError`` that says what is wrong and where."""
    if len(text) > max_chars:
        raise ValueError(f"the text has {len(text):,} characters, and the limit is {max_chars:,}")
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith(("{", "[")):
        try:
            value = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=str)
            if not _deeper_than(value, MAX_DEPTH):
                return value
        except json.JSONDecodeError as error:
            try:
                return _load_yaml(text, max_chars)  # YAML's flow style also opens with a bracket.
            except ValueError:
                if re.match(r'[\s\[{]*"', text):
                    raise ValueError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
                raise
        except (ValueError, RecursionError):
            pass
        # A duplicate key or deep nesting. The YAML reader finds the same fault, and knows its line.
        text = text.replace("\t", " ")
    return _load_yaml(text, max_chars)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)


def _load_yaml(text: str, max_chars: int) -> Any:
    try:
        _check_shape(text, max_chars)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        nearby = "".join(text.splitlines()[max(line - 2, 0) : line])
        problem += next((f" ({hint})" for cause, hint in _HINTS.items() if cause in nearby), "")
        raise ValueError(f"line {line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise ValueError(f"line {line}: not valid YAML: {error.reason}") from None


@dataclass
class _Extent:
    """How big a node is once its aliases are written out."""

    chars: int = 1
    depth: int = 0
    anchor: str | None = None


def _check_shape(text: str, max_chars: int) -> None:
    """Walk the parser's events, which costs no recursion and expands no alias, before anything is built."""
    anchors: dict[str | None, _Extent] = {}
    open_nodes = [_Extent()]
    aliased_chars = 0
    for event in yaml.parse(text, _Loader):
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            raise _fault(event, "YAML tags are not supported; put quotes around a value that starts with '!'")
        if isinstance(event, yaml.CollectionStartEvent):
            if len(open_nodes) > MAX_DEPTH:
                raise _fault(event, _TOO_DEEP)
            open_nodes.append(_Extent(depth=1, anchor=event.anchor))
            anchors.pop(event.anchor, None)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
            anchors[node.anchor] = node
        elif isinstance(event, yaml.ScalarEvent):
            node = anchors[event.anchor] = _Extent(chars=len(event.value) + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _fault(event, f"the alias *{event.anchor} has no finished anchor before it")
            node = anchors[event.anchor]
            aliased_chars += node.chars
            if aliased_chars > max_chars:
                raise _fault(event, f"aliases expand the text past the limit of {max_chars:,} characters")
            if len(open_nodes) - 1 + node.depth > MAX_DEPTH:
                raise _fault(event, _TOO_DEEP)
        else:
            continue
        parent = open_nodes[-1]
        parent.chars += node.chars
        parent.depth = max(parent.depth, node.depth + 1)


def _fault(place: Any, problem: str) -> ValueError:
    return ValueError(f"line {place.start_mark.line + 1}: {problem}")


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._checked: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Keys are compared before `<<` merges others in, as overriding a merged key is the point of merging.
        if node not in self._checked:
            self._checked.add(node)
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _fault(key, "a key must be plain text; put quotes around a value that starts with '{'")
                if key.value in seen:
                    raise _fault(key, f"the key {key.value!r} appears twice")
                seen.add(key.value)
        super().flatten_mapping(node)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"(?i:true|false)",
    "int": r"[-+]?[0-9]{1,100}",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))
