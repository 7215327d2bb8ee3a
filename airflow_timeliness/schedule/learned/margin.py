"""The slack on top of an expectation, fitted to how late the source has been."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from airflow_timeliness.schedule.learned.experience import REMEMBERED_DAYS
from airflow_timeliness.schedule.learned.units import DAY, Floats, Ints


class Sensitivity(NamedTuple):
    alert_price: float
    """How many usual gaps of waiting it is worth to be spared one alert."""
    alert_share: float
    """The share of a noisy source's deliveries that should come out Delayed."""


SENSITIVITIES = {
    "very_low": Sensitivity(50, 0.01),
    "low": Sensitivity(20, 0.025),
    "moderate": Sensitivity(10, 0.05),
    "high": Sensitivity(6.7, 0.075),
    "very_high": Sensitivity(5, 0.1),
}
MEMORIES = {"short": 2, "moderate": 1, "long": 0}
"""The power with which an error's weight falls with its age."""

_CANDIDATES = np.linspace(0, 1, 48)
_BLUR = 0.07
"""An error repeats only to within this share, so a margin that barely covers it is taken to catch half of its like."""
_ERRORS_FOR_A_QUANTILE = 40
_FITTED_TO_NEW = 0.8
"""A quantile of past errors is exceeded a little more often by new ones."""


def floor(gap: int) -> int:
    """A tenth of a gap of so many days, in seconds."""
    return gap * DAY // 10


def weights_by_age(ages: Ints, memory: str) -> Floats:
    """Ages are in days, the oldest first. The errors of a sparse source reach further back, and fade over all of it."""
    weights: Floats = (1 - ages / max(REMEMBERED_DAYS, ages[0] + 1)) ** MEMORIES[memory]
    return weights


def fit_margin(errors: Ints, weights: Floats, *, least: int, most: int, usual_gap: int, sensitivity: str) -> int:
    """A margin from ``least`` to ``most``. The usual gap is in days, and all else in seconds."""
    price, share = SENSITIVITIES[sensitivity]
    gap = usual_gap * DAY
    order = errors.argsort()
    errors, weights = errors[order], weights[order] / weights.sum()
    low, high, quantile = errors[weights.cumsum().searchsorted([0.25, 0.75, 1 - _FITTED_TO_NEW * share])]
    # A few widely scattered errors only sketch how late the next may be, so they are smoothed as for a histogram.
    smoothing = (high - low) / 2 / len(errors) ** (1 / 3) if high - low > least else 0
    most = min(most, round(errors[-1] + 4 * smoothing))
    if most <= least:
        return least
    weights[-1] /= 2  # One bad day is little reason to wait for the next.
    margin = _cheapest(least * (most / least) ** _CANDIDATES, errors, weights, smoothing, price * gap)

    # Where lateness is scatter around the usual time, waiting all of it out is cheap, so every price would give much
    # the same margin. There, the sensitivity sets the share of deliveries that are Delayed.
    if len(errors) >= _ERRORS_FOR_A_QUANTILE and high - low > least / 2 and quantile < 0.75 * gap:
        margin = min(margin, quantile)
    return max(least, round(margin))


def _cheapest(margins: Floats, errors: Ints, weights: Floats, smoothing: float, alert_price: float) -> float:
    """The margin that would have cost least on the sorted errors: time waited in vain, plus a price for each alert."""
    in_time = errors.searchsorted(margins, side="right")
    waits = margins * np.append(0, weights.cumsum())[in_time] - np.append(0, (weights * errors).cumsum())[in_time]
    late = errors > margins[0] / 2 - 4 * smoothing
    lateness = errors[late, None]
    chance_of_alert = (1 + np.tanh((lateness - margins) / np.maximum(_BLUR * lateness, smoothing) / 2)) / 2
    return float(margins[(waits + alert_price * (weights[late] @ chance_of_alert)).argmin()])
