"""Reads back what ``Rule.as_mapping`` wrote. It was checked as input once, and is not checked again.

So a limit or a validator can be tightened without making a rule in the database unreadable.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, PlainValidator

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Restore:
    """In a type's annotation: how to get its value back from its standard spelling.

    Text, numbers, tuples and models need none.
    """

    read: Callable[[Any], Any]


def restored(model: type[Model], stored: Mapping[str, Any]) -> Model:
    """Keys that the model does not have are left out: a newer API server may have written them during an upgrade."""
    values = {
        key: _value(field.annotation, field.metadata, stored[key])
        for key, field in model.model_fields.items()
        if key in stored or field.is_required()
    }
    return model.model_construct(**values)


def _value(kind: Any, notes: Sequence[object], stored: Any) -> Any:
    if stored is None:
        return None
    for note in notes:
        if isinstance(note, Restore):
            return note.read(stored)
    if any(isinstance(note, PlainValidator) for note in notes):
        raise NotImplementedError(f"{kind} has a reader for input, and needs a Restore beside it.")
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _value(arguments[0], arguments[1:], stored)
    if origin in (Union, UnionType):
        return _value(next(one for one in arguments if one is not NoneType), (), stored)
    if origin is tuple:
        return tuple(_value(arguments[0], (), item) for item in stored)
    return restored(kind, stored) if isinstance(kind, type) and issubclass(kind, BaseModel) else stored
