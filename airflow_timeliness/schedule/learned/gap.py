"""Chooses the pattern that best explains a source's recent gaps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from airflow_timeliness.schedule.learned.history import History
from airflow_timeliness.schedule.learned.monthly import fit_monthly
from airflow_timeliness.schedule.learned.patterns import Cycle, Interval, Pattern
from airflow_timeliness.schedule.learned.units import OBSERVATIONS_NEEDED, middle
from airflow_timeliness.schedule.learned.weekly import fit_weekly
from airflow_timeliness.schedule.learned.workdays import Workdays

_GAPS_COMPARED = 30
_FADING = 0.85
"""The weight of a gap against the one after it."""
_LEAD_NEEDED = 0.02
"""By how much a pattern must beat those tried before it."""


def choose_pattern(history: History, workdays: Workdays) -> Pattern:
    best: Pattern = Interval(1, int(history.dates[-1]))
    if not len(history.gaps):
        return best
    starts, ends = history.gap_starts[-_GAPS_COMPARED:], history.gap_ends[-_GAPS_COMPARED:]
    weights = _FADING ** np.arange(len(starts))[::-1]
    weights /= weights.sum()
    to_beat = np.inf
    for pattern in _candidates(history, workdays):
        # The root makes the right date count for much more than a near one, and the cap makes an outage just one miss.
        misses = np.sqrt(np.minimum(np.abs(pattern.following(starts, workdays) - ends) / (ends - starts), 1))
        if (loss := weights @ misses) < to_beat:
            best, to_beat = pattern, loss - _LEAD_NEEDED
        if to_beat < 0:
            break
    return best


def _candidates(history: History, workdays: Workdays) -> Iterator[Pattern]:
    if history.usual_gap <= 7 and (weekly := fit_weekly(history, workdays)):
        yield weekly
    if (history.gaps[-_GAPS_COMPARED:] > 7).sum() >= OBSERVATIONS_NEEDED - 1:
        yield from fit_monthly(history, workdays)
    for days in dict.fromkeys((history.usual_gap, middle(history.gaps[-5:]))):
        phases = np.bincount(history.dates[-7:] % days)
        if days > 1 and phases.max() >= OBSERVATIONS_NEEDED:
            yield Cycle(days, int(phases.argmax()))
        yield Interval(days, int(history.dates[-1]))
