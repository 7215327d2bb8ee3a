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
    """Where the count of its deadlines is missing or damaged, that starts again from the first."""
    due = Due(row["expected_at"], row["deadline"] - row["expected_at"])
    missed, next_expected_at, next_deadline = _series(row), row["next_expected_at"], row["next_deadline"]
    has_next = missed and next_expected_at and next_deadline
    return Outage(
        due=due,
        missed=missed or Outage.since(due).missed,
        uncounted=Due(next_expected_at, next_deadline - next_expected_at) if has_next else None,
        alerted_at=row["alerted_at"],
        remind_at=row["remind_at"],
        escalated_at=row["escalated_at"],
        acknowledged_at=row["acknowledged_at"],
        id=row["id"],
    )


def _series(row: Mapping[Any, Any]) -> tuple[Series, ...]:
    try:
        return tuple(
            Series(row["deadline"] + start * _MICROSECOND, step * _MICROSECOND, int(length))
            for start, step, length in row["missed"]
        )
    except (TypeError, ValueError, OverflowError):
        return ()


def count_columns(outage: Outage) -> dict[str, Any]:
    deadline, uncounted = outage.due.deadline, outage.uncounted
    return {
        "missed": [
            [(series.first - deadline) // _MICROSECOND, series.step // _MICROSECOND, series.length]
            for series in outage.missed
        ],
        "next_expected_at": uncounted and uncounted.expected_at,
        "next_deadline": uncounted and uncounted.deadline,
    }


def outage_columns(outage: Outage) -> dict[str, Any]:
    return count_columns(outage) | {
        "expected_at": outage.due.expected_at,
        "deadline": outage.due.deadline,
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
