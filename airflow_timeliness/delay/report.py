"""A result, written for the task's log."""

from __future__ import annotations

from tabulate import tabulate

from airflow_timeliness.delay.result import Gap, Plain, Result

_EDGES = {None: "", "start": " (late start)", "end": " (early stop)", "both": " (no rows)"}


def headline(result: Result) -> str:
    return f"{result.check.name}: {result.reason}"


def report(result: Result) -> str:
    """One line for a pass. For anything else, also where the holes are and the SQL that ran."""
    window = " from {} to {}".format(*result.window) if result.window else ""
    sections = [f"{result.status.upper()} {headline(result)}. Counted{window} {result.method}."]
    time_field = result.check.time_field
    if gaps := result.largest_gaps:
        # The time has a column of its own, even where it is also the order.
        names = dict.fromkeys(name for gap in gaps for name in gap.partition | gap.order)
        keys = [name for name in names if name.casefold() != time_field.casefold()]
        headers = [*keys, f"previous {time_field}", time_field, "gap"]
        title = "The gaps" if len(gaps) == result.totals.count else f"The {len(gaps)} largest gaps"
        sections.append(f"{title}:\n{tabulate([_row(gap, keys) for gap in gaps], headers, disable_numparse=True)}")
    if result.status != "pass":
        sections.append("The SQL that ran:\n" + "\n\n".join(f"{sql};" for sql in result.sql))
    return "\n\n".join(sections)


def _row(gap: Gap, keys: list[str]) -> list[str]:
    values = gap.partition | gap.order
    return [*(_cell(values.get(key, "")) for key in keys), gap.previous_time, gap.time, gap.length + _EDGES[gap.edge]]


def _cell(value: Plain) -> str:
    """A value from the table must not start a log line of its own."""
    text = "NULL" if value is None else str(value)
    return text if text.isprintable() else repr(text)
