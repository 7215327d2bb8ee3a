"""The JSON Schema of a rule, made from the models. ``make schema`` writes it to docs/rule.schema.json."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from airflow_timeliness.rules.models import MODES, Learned, Rule


class _Plain(GenerateJsonSchema):
    """A key that is off is left out of a rule, so the schema offers neither null nor such a default."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        default = schema.get("default")
        is_plain = default and isinstance(default, str | bool | tuple)
        return super().default_schema(schema) if is_plain else self.generate_inner(schema["schema"])


@cache
def mode_schema(mode: str) -> dict[str, Any]:
    """Self-contained: a key that is a model of its own stands in it, not behind a reference."""
    schema = MODES[mode].model_json_schema(schema_generator=_Plain)
    models = {f"#/$defs/{name}": model for name, model in schema.pop("$defs", {}).items()}
    keys = {key: models.get(about.get("$ref"), about) for key, about in schema["properties"].items()}
    return schema | {"properties": keys}


def rule_schema() -> dict[str, Any]:
    shared = {key: about for key, about in mode_schema("learned")["properties"].items() if key in Rule.model_fields}
    shared["mode"] = {"description": "How the deadlines are set.", "enum": list(MODES), "default": "learned"}
    modes = {mode: mode_schema(mode) for mode in MODES}
    own = {key: about for one in modes.values() for key, about in one["properties"].items() if key not in shared}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Timeliness rule",
        "description": "The value of the Airflow Variable timeliness__<source>, in its standard spelling.",
        "type": "object",
        "properties": shared,
        "oneOf": [
            {
                "title": one["description"].rstrip("."),
                "properties": {"mode": {"const": mode}}
                | {key: {"$ref": f"#/$defs/{key}"} for key in one["properties"] if key in own},
                "required": ["mode"] * (MODES[mode] is not Learned) + one.get("required", []),
                **({"oneOf": one["oneOf"]} if "oneOf" in one else {}),
            }
            for mode, one in modes.items()
        ],
        "unevaluatedProperties": False,
        "$defs": own,
    }


if __name__ == "__main__":
    print(json.dumps(rule_schema(), indent=2))
