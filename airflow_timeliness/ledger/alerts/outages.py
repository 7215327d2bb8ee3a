"""The rows of outages. The state machine says what goes into them."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from airflow_timeliness.schedule.events import OutageEnded
from airflow_timeliness.schedule.outage import Ending, Outage, Series
from airflow_timeliness.schedule.terms import Due

_MICROSECOND = timedelta(microseconds=1)


def stored_outage(row: Mapping[Any, Any]) -> Outage:
    deadline, next_expected_at = row["deadline"], row["next_expected_at"]
    due = Due(row["expected_at"], deadline - row["expected_at"])
    return Outage(
        due=due,
        missed=_series(row["missed"], deadline) or Outage.since(due).missed,
        uncounted=next_expected_at and Due(next_expected_at, row["next_deadline"] - next_expected_at),
        alerted_at=row["alerted_at"],
        remind_at=row["remind_at"],
        escalated_at=row["escalated_at"],
        acknowledged_at=row["acknowledged_at"],
        id=row["id"],
    )


def _series(stored: Any, deadline: datetime) -> tuple[Series, ...]:
    """Empty if they are not counted yet, or damaged. A count is not worth a source that cannot be loaded."""
    try:
        return tuple(Series(deadline + start * _MICROSECOND, step * _MICROSECOND, int(n)) for start, step, n in stored)
    except (TypeError, ValueError, OverflowError):
        return ()


def outage_columns(outage: Outage) -> dict[str, Any]:
    deadline, uncounted = outage.due.deadline, outage.uncounted
    return {
        "expected_at": outage.due.expected_at,
        "deadline": deadline,
        "missed": [
            [(series.first - deadline) // _MICROSECOND, series.step // _MICROSECOND, series.length]
            for series in outage.missed
        ],
        "next_expected_at": uncounted and uncounted.expected_at,
        "next_deadline": uncounted and uncounted.deadline,
        "alerted_at": outage.alerted_at,
        "remind_at": outage.remind_at,
        "escalated_at": outage.escalated_at,
        "acknowledged_at": outage.acknowledged_at,
        "ended_at": None,
        "closed_at": None,
        "ending": None,
        "withdrawn_at": None,
    }


def ended_outage_columns(ended: OutageEnded, known_at: datetime) -> dict[str, Any]:
    return outage_columns(ended.outage) | {
        "remind_at": None,
        "ended_at": ended.at,
        "closed_at": known_at,
        "ending": ended.ending.value,
        "withdrawn_at": known_at if ended.ending is Ending.WITHDRAWN else None,
    }
