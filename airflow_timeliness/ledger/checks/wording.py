"""What an alert says of a check. It leaves the server, so it has times and lengths, and no value of any row."""

from __future__ import annotations

from datetime import datetime, tzinfo

from airflow_timeliness.common.text import counted, printable
from airflow_timeliness.ledger.checks.result import CheckResult, Gap

_MOST_GAPS = 10
_LONGEST_TEXT = 250
_EDGES = {None: "", "start": " (a late start)", "end": " (an early stop)", "both": " (no rows at all)"}


def failure_summary(source: str, result: CheckResult) -> str:
    return f"{source} failed its check {one_line(result.name)}: {one_line(_finding(result))}"


def gaps_in_words(result: CheckResult, zone: tzinfo) -> str:
    gaps = result.largest_gaps[:_MOST_GAPS]
    if not gaps:
        return ""
    title = "The gaps:" if len(gaps) == result.count else f"The {counted(len(gaps), 'longest gap')}:"
    return "\n".join([title, *(_gap_in_words(gap, zone) for gap in gaps)])


def _finding(result: CheckResult) -> str:
    if result.count is None or result.rows is None:
        return "it could not be counted; see the task's log"
    # Workers with 0.1.0 give no reason.
    return result.reason or f"{counted(result.count, 'gap')} over {result.max_interval} in {result.table}"


def _gap_in_words(gap: Gap, zone: tzinfo) -> str:
    when = f" from {gap_time(gap.start, zone)} to {gap_time(gap.end, zone)}" if gap.start and gap.end else ""
    return f"{one_line(gap.length)}{when}{_EDGES[gap.edge]}"


def shown_in(moment: datetime, zone: tzinfo) -> datetime:
    """A time without a zone stays as the table has it. So does a placeholder, which another zone might not hold."""
    return moment.astimezone(zone) if moment.tzinfo and 1 < moment.year < 9999 else moment


def gap_time(moment: datetime, zone: tzinfo) -> str:
    local = shown_in(moment, zone)
    return f"{local:%Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}".rstrip()


def one_line(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])
