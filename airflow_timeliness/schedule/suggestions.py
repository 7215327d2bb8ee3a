"""Finds the stated rule that fits a history: proposes a few of each mode, and backtests them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from statistics import median

from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.parsing import RuleError, parse_rule
from airflow_timeliness.schedule.backtest import Backtest, backtest
from airflow_timeliness.schedule.proposals import Keys, proposals
from airflow_timeliness.schedule.terms import Arrival, Skip

FEWEST_DELIVERIES = 6
# Schedules change, so only the last half year has a say; of a rare source, its last two dozen deliveries.
_RECENT = timedelta(weeks=26)
_FEWEST_RECENT, _MOST_RECENT = 24, 5000
_ALERT_COST = 10
"""In usual gaps by which every miss is noticed later."""
_TOLERABLE_ALERTS = 0.1


def suggest_rule(arrivals: Sequence[Arrival], current: Rule, skips: Sequence[Skip] = ()) -> Backtest | None:
    """The best stated rule, as tested on the recent arrivals. None if they are too few.

    It keeps the zone, the holidays and the ignored runs of ``current``.
    """
    recent = _recent([arrival for arrival in arrivals if not arrival.is_from(current.ignore_runs)])
    gaps = [later.at - earlier.at for earlier, later in pairwise(recent) if later.at > earlier.at]
    if len(gaps) < FEWEST_DELIVERIES - 1:
        return None
    usual_gap = timedelta(seconds=median(gap.total_seconds() for gap in gaps))
    kept = {key: value for key, value in current.as_mapping().items() if key in ("timezone", "ignore_runs")}
    proposed = proposals([arrival.at for arrival in recent], usual_gap, current.zone, current.holidays)
    rules = dict.fromkeys(_possible(keys | kept for keys in proposed))
    # Of equals the first wins, and the plainer rules are proposed first.
    results = (backtest(recent, rule, skips) for rule in rules)
    return min(results, key=lambda result: _cost(result, usual_gap), default=None)


def _possible(proposed: Iterable[Keys]) -> Iterator[Rule]:
    for keys in proposed:
        with suppress(RuleError):
            yield parse_rule(keys)


def _recent(arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
    count = sum(arrivals[-1].at - arrival.at <= _RECENT for arrival in arrivals)
    return arrivals[-min(max(count, _FEWEST_RECENT), _MOST_RECENT) :]


def _cost(result: Backtest, usual_gap: timedelta) -> tuple[bool, float]:
    share = result.alert_share or 0
    return share > _TOLERABLE_ALERTS, (result.mean_wait or timedelta(0)) / usual_gap + _ALERT_COST * share
