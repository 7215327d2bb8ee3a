"""Reads the values that only rules have. Each error says how to write the value instead."""

from __future__ import annotations

import re
from datetime import time
from typing import Literal

from airflow_timeliness.common.durations import Span, span
from airflow_timeliness.common.text import items, keyword, quoted
from airflow_timeliness.common.times import time_of_day


def days_of_month(value: object, highest: int) -> tuple[int | Literal["last"], ...]:
    numbers: set[int] = set()
    last = False
    for item in items(value):
        text = keyword(item)
        if highest == 31 and "business" in text:
            raise ValueError(f"{quoted(item)} belongs under the key business_days.")
        if re.fullmatch(r"l|last(_business)?(_day)?(_of(_the)?_month)?", text):
            last = True
        elif (match := re.fullmatch(r"(\d{1,2})(st|nd|rd|th|\.)?", text)) and 1 <= int(match[1]) <= highest:
            numbers.add(int(match[1]))
        else:
            raise ValueError(f"{quoted(item)} is not such a day. Use a number from 1 to {highest}, or last.")
    if not numbers and not last:
        raise ValueError("The list is empty. Name at least one day, such as [1, last].")
    return (*sorted(numbers), "last") if last else tuple(sorted(numbers))


def earliest(value: object) -> time | Span:
    """A time of day, or a span such as ``10 days before``."""
    if isinstance(value, Span):
        return value
    try:
        return time_of_day(value)
    except ValueError:
        if not re.search(r"\d\s*[a-z]", text := str(value).lower()):
            raise ValueError(
                f'{quoted(value)} is not clear. Write a time of day, such as "16:00", or "10 days before".'
            ) from None
        return span(re.sub(r"\s+(before|earlier|early)\s*$", "", text))
