"""A result, written for the task's log."""

from __future__ import annotations

from tabulate import tabulate

from airflow_timeliness.common.text import counted
from airflow_timeliness.delay.check import Plain, Result
from airflow_timeliness.delay.interval import describe_interval


def headline(result: Result) -> str:
    check, totals = result.check, result.totals
    untimed = f", {totals.null_times:,} without a time" if totals.null_times else ""
    return (
        f"{check.name}: {counted(totals.count, 'gap')} over {describe_interval(check.max_interval)} "
        f"in {counted(totals.rows, 'row')} of {check.table}{untimed} ({result.reason})"
    )


def report(result: Result) -> str:
    """One line for a pass. For anything else, also where the holes are and the SQL that ran."""
    sections = [f"{result.status.upper()} {headline(result)}. Counted {result.method}."]
    time_field = result.check.time_field
    if gaps := result.largest_gaps:
        # The time has a column of its own, even where it is also the order.
        keys = [name for name in gaps[0].partition | gaps[0].order if name.casefold() != time_field.casefold()]
        rows = [
            [*(_cell((gap.partition | gap.order)[name]) for name in keys), gap.previous_time, gap.time, gap.length]
            for gap in gaps
        ]
        headers = [*keys, f"previous {time_field}", time_field, "gap"]
        title = "The gaps" if len(gaps) == result.totals.count else f"The {len(gaps)} largest gaps"
        sections.append(f"{title}:\n{tabulate(rows, headers, disable_numparse=True)}")
    if result.status != "pass":
        sections.append("The SQL that ran:\n" + "\n\n".join(f"{sql};" for sql in result.sql))
    return "\n\n".join(sections)


def _cell(value: Plain) -> str:
    """A value from the table must not start a log line of its own."""
    text = "NULL" if value is None else str(value)
    return text if text.isprintable() else repr(text)
