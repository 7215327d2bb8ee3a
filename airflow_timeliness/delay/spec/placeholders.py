"""DataWorks' date placeholders in filters: ``$[yyyymmdd-1]``, ``$[hh24-1/24]``, ``${yyyymmdd}``."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from dateutil.relativedelta import relativedelta

from airflow_timeliness.common.text import quoted
from airflow_timeliness.sql.errors import CheckError

_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "mm": "%m",
    "dd": "%d",
    "hh24": "%H",
    "hh12": "%I",
    "hh": "%I",
    "mi": "%M",
    "ss": "%S",
}
_FIELD = "|".join(_FIELDS)
_LAYOUT = rf"(?:{_FIELD})(?:[-/:._ t]?(?:{_FIELD}))*"
_OFFSET = r"[-+][0-9]{1,6}(?:\*[0-9]{1,6}|/[1-9][0-9]{0,5})*"
_SHIFTED = re.compile(rf"({_LAYOUT})((?:{_OFFSET})*)", re.IGNORECASE)
_ADD_MONTHS = re.compile(rf"add_months\(({_LAYOUT}),([-+]?[0-9]{{1,4}}(?:\*[0-9]{{1,4}})?)\)", re.IGNORECASE)
# JSON paths look alike ('$[0]', '$[*]', '$[last]'), and are left alone.
_PLACEHOLDER = re.compile(r"\$\[ *(?!last\b)([A-Za-z][^\]$]*)\]|\$\{ *([A-Za-z][^}$]*)\}")
_MISTYPED = re.compile(r"\$[\[{(]? *(?:yy|hh(?:12|24)|add_months|bizdate|cyctime)[^'\s]*", re.IGNORECASE)
# Here, Java's HH would be the 12-hour clock and its mm the month.
_JAVA_TIME = re.compile(r"HH(?!12|24)|(?i:hh(?:12|24)?:?mm)")


def expand_dates(sql: str, scheduled: datetime) -> str:
    """Fill in the placeholders for a run scheduled at this time, in that time's zone."""
    # Pendulum adds elapsed hours where `datetime` adds days of the calendar.
    scheduled = datetime.combine(scheduled.date(), scheduled.timetz()).replace(fold=scheduled.fold)

    def expand(placeholder: re.Match[str]) -> str:
        if _JAVA_TIME.search(placeholder[0]):
            raise CheckError(f"{quoted(placeholder[0])} needs hh24 for the hour and mi for the minute")
        try:
            if placeholder[1]:
                return _from_run_time(_compact(placeholder[1]), scheduled)
            return _from_business_date(_compact(placeholder[2]), scheduled - timedelta(days=1))
        except (ValueError, OverflowError):
            raise _unknown(placeholder[0]) from None

    expanded = _PLACEHOLDER.sub(expand, sql)
    if mistyped := _MISTYPED.search(expanded):
        raise _unknown(mistyped[0])
    return expanded


def _unknown(text: str) -> CheckError:
    return CheckError(f"{quoted(text)} is not a date placeholder such as $[yyyymmdd-1], $[hh24-1/24] or ${{yyyymmdd}}")


def _compact(body: str) -> str:
    return re.sub(r" ?([-+*/,()]) ?", r"\1", " ".join(body.split()))


def _from_run_time(body: str, moment: datetime) -> str:
    if months := _ADD_MONTHS.fullmatch(body):
        return _write(months[1], moment + relativedelta(months=int(_evaluate(months[2]))))
    layout, offsets = _split(body)
    for days in offsets:
        if days.denominator == 1:
            moment += timedelta(days=int(days))
        else:
            moment = (moment.astimezone(UTC) + timedelta(seconds=round(days * 86_400))).astimezone(moment.tzinfo)
    return _write(layout, moment)


def _from_business_date(body: str, day: datetime) -> str:
    layout, offsets = _split("yyyymmdd" if body.lower() == "bizdate" else body)
    fields = set(re.findall(_FIELD, layout.lower()))
    steps = sum(offsets, Fraction())
    if steps.denominator != 1 or not fields <= {"yyyy", "yy", "mm", "dd"}:
        raise ValueError("a business date has no time of day")
    # The offset counts the smallest unit shown, so ${yyyymm-1} is last month.
    step = relativedelta(days=1) if "dd" in fields else relativedelta(months=1 if "mm" in fields else 12)
    return _write(layout, day + step * int(steps))


def _split(body: str) -> tuple[str, list[Fraction]]:
    if len(body) > 100 or not (match := _SHIFTED.fullmatch(body)):
        raise ValueError("not a layout with offsets")
    return match[1], [_evaluate(offset) for offset in re.findall(_OFFSET, match[2])]


def _evaluate(product: str) -> Fraction:
    value = Fraction(1)
    for operation, number in re.findall(r"([*/]?)([-+]?[0-9]+)", product):
        value = value / int(number) if operation == "/" else value * int(number)
    return value


def _write(layout: str, moment: datetime) -> str:
    return re.sub(_FIELD, lambda field: moment.strftime(_FIELDS[field[0].lower()]), layout, flags=re.IGNORECASE)
