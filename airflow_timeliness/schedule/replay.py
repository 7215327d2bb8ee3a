"""Judges a list of delivery times with the code of the live system."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from airflow_timeliness.common.times import in_utc
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.backtest import judge
from airflow_timeliness.schedule.state import Judgement
from airflow_timeliness.schedule.terms import Arrival, Status


@dataclass(frozen=True)
class JudgedDelivery:
    delivered_at: datetime
    status: Status
    expected_at: datetime | None
    deadline: datetime | None
    next_expected_at: datetime | None
    next_margin: timedelta | None
    next_deadline: datetime | None
    reason: str

    @classmethod
    def of(cls, judgement: Judgement) -> Self:
        against, following = judgement.against, judgement.next_due
        return cls(
            delivered_at=judgement.delivered_at,
            status=judgement.status,
            expected_at=against.expected_at if against else None,
            deadline=against.deadline if against else None,
            next_expected_at=following.expected_at if following else None,
            next_margin=following.margin if following else None,
            next_deadline=following.deadline if following else None,
            reason=judgement.reason,
        )


def replay(times: Iterable[datetime], rule: Rule | Mapping[str, Any] | str) -> list[JudgedDelivery]:
    """Judge deliveries under a rule, with no Airflow and no database.

    :param times: When the deliveries came, as aware datetimes in any order.
    :param rule: A mapping, or its JSON or YAML text.
    :return: One result per delivery, oldest first, with times in UTC.
    :raises ValueError: If the rule is impossible or a time has no zone.
    """
    parsed = parse_rule(rule)
    arrivals = map(Arrival, sorted(map(in_utc, times)))
    return [JudgedDelivery.of(judgement) for _, judgement, _ in judge(arrivals, parsed)]
