"""Between a rule and the fields of its form. Every key has a field, so that saving loses none."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.datastructures import FormData

from airflow_timeliness.common import safe_yaml
from airflow_timeliness.common.times import WEEKDAYS
from airflow_timeliness.rules.models import MEMORIES, MODES, RUN_TYPES, SENSITIVITIES, Learned, Rule
from airflow_timeliness.rules.parsing import MAX_RULE_CHARS

MODE_LABELS = {
    "daily": "Daily",
    "weekly": "Weekly",
    "monthly": "Monthly",
    "cron": "Cron",
    "time_between": "Time between",
    "learned": "Learned",
}


@dataclass(frozen=True)
class Field:
    key: str
    """With a dot, a key inside another."""
    label: str
    hint: str = ""
    example: str = ""
    kind: Literal["line", "list", "text", "one_of", "any_of", "switch"] = "line"
    choices: Mapping[str, str] = field(default_factory=dict)

    @property
    def modes(self) -> list[str]:
        return [mode for mode, model in MODES.items() if self.key.partition(".")[0] in model.model_fields]


def _labelled(choices: tuple[str, ...]) -> dict[str, str]:
    return {choice: choice.replace("_", " ").capitalize() for choice in choices}


SECTIONS = {
    "When it is due": [
        Field("weekdays", "On", kind="any_of", choices={day[:3].lower(): day[:3] for day in WEEKDAYS}),
        Field("days", "Days of the month", "Either these, or business days.", "1, 15, last", "list"),
        Field("business_days", "Business days of the month", "Monday to Friday, less holidays.", "3, last", "list"),
        Field("time", "By", "The time of day at which it becomes overdue.", "06:00"),
        Field("cron", "Cron line", "Each time that it fires is a deadline.", "0 6,18 * * 1-5"),
        Field("interval", "At most", "The longest time between two deliveries.", "4 hours"),
        Field(
            "sensitivity",
            "Sensitivity",
            "Higher alerts sooner, and more often.",
            "",
            "one_of",
            _labelled(SENSITIVITIES),
        ),
        Field("memory", "Memory", "How long past lateness widens the margin.", "", "one_of", _labelled(MEMORIES)),
        Field("timezone", "Time zone", "The zone of the rule's times and dates.", "UTC"),
        Field("holidays", "Holidays", "Calendars and dates on which nothing is due.", "DE-BY, 2026-12-24", "list"),
        Field("earliest", "Earliest", "How early a delivery may come and still count.", "16:00, or 2 days before"),
    ],
    "Who is told": [
        Field("owner", "Owner", "Shown here and in alerts.", "data-platform"),
        Field("tags", "Tags", "Separated by commas.", "finance, tier-1", "list"),
        Field("notify", "Channels", "Those of the monitor DAG. Write [] for none.", "default", "list"),
        Field("remind_every", "Remind every", "Repeats the message until someone acknowledges it.", "4 hours"),
        Field("escalate.after", "Escalate after", "From the deadline, unless someone acknowledges it.", "12 hours"),
        Field("escalate.notify", "Escalate to", "The channels that are told then.", "pager", "list"),
        Field(
            "description", "Description", "What it is, and what to do when it is late. Goes into alerts.", "", "text"
        ),
    ],
    "What counts": [
        Field("asset", "Asset", "By name or URI. Each of its events is a delivery.", "s3://bucket/orders"),
        Field("dag", "DAG", "Instead of an asset. Each of its successful runs is a delivery.", "load_orders"),
        Field("task", "Task", "Of that DAG. Each success of this task is a delivery instead.", "copy"),
        Field("ignore_runs", "Ignore runs of these types", kind="any_of", choices=_labelled(RUN_TYPES)),
        Field("enabled", "Enabled", "Otherwise deliveries are kept as Not Tracked, and nothing alerts.", "", "switch"),
    ],
}
FIELDS = [one for fields in SECTIONS.values() for one in fields]

Values = dict[str, Any]
"""By key, what a field shows: text, the ticked choices, or whether it is on."""


def values_of(rule: Rule) -> Values:
    defaults = Learned().model_dump(include={"sensitivity", "memory", "enabled"})
    keys = defaults | rule.as_mapping()
    values: Values = {"mode": rule.mode}
    for one in FIELDS:
        outer, _, inner = one.key.partition(".")
        value = keys.get(outer, {}).get(inner, "") if inner else keys.get(outer, "")
        values[one.key] = _list_text(value) if one.kind == "list" and value != "" else value
    return values


def _list_text(items: list[object]) -> str:
    """With commas where that reads back as the same list, and otherwise as JSON."""
    text = ", ".join(map(str, items))
    is_plain = items and not text.startswith("[") and not any(re.search("[,;]", str(item)) for item in items)
    return text if is_plain else json.dumps(items, ensure_ascii=False)


def submitted_values(form: FormData) -> Values:
    values: Values = {"mode": str(form.get("mode", ""))}
    for one in FIELDS:
        if one.kind == "any_of":
            values[one.key] = [str(choice) for choice in form.getlist(one.key)]
        else:
            values[one.key] = one.key in form if one.kind == "switch" else typed_text(form, one.key)
    return values


def typed_text(form: FormData, key: str) -> str:
    return str(form.get(key, "")).replace("\r\n", "\n")


def keys_of(values: Values) -> dict[str, Any]:
    """The rule that the form describes, unchecked. The fields of other modes are hidden, and do not count."""
    keys = {"mode": values["mode"]}
    for one in FIELDS:
        value = values[one.key]
        if values["mode"] not in one.modes or value == [] or (isinstance(value, str) and not value.strip()):
            continue
        if one.kind == "list" and value.lstrip().startswith("["):
            with suppress(ValueError):
                value = safe_yaml.load(value, max_chars=MAX_RULE_CHARS)
        outer, _, inner = one.key.partition(".")
        keys[outer] = keys.get(outer, {}) | {inner: value} if inner else value
    return keys
