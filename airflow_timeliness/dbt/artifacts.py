"""What dbt's JSON files have in common."""

from __future__ import annotations

import json
import re
from typing import IO, TypeVar

from pydantic import BaseModel, ValidationError

MAX_BYTES = 500_000_000
_COMMANDS = {"manifest": "dbt parse", "sources": "dbt source freshness"}

Model = TypeVar("Model", bound=BaseModel)


def read_artifact(file: IO[bytes], kind: str, model: type[Model]) -> Model:
    """``kind`` is dbt's name for the file, as in ``manifest``. A ``ValueError`` says what is wrong with it."""
    advice = f"Give the target/{kind}.json that `{_COMMANDS[kind]}` writes."
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"The file is longer than the limit of {MAX_BYTES:,} bytes.")
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The file is not valid JSON: {error}. {advice}") from None
    if (found := _kind_of(values)) != kind:
        what = f"dbt's {found}.json" if found else "not one of dbt's"
        raise ValueError(f"The file is {what}. {advice}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}. {advice}") from None


def _kind_of(values: object) -> str | None:
    match values:
        case {"metadata": {"dbt_schema_version": str(address)}} if found := re.search(r"/dbt/([\w-]+)/v\d", address):
            return found[1].replace("-", "_")
    return None


def source_name(unique_id: str) -> str:
    """dbt's ``source.shop.erp.orders``, where ``shop`` is the project, is our ``erp.orders``."""
    return unique_id.split(".", 2)[-1]
