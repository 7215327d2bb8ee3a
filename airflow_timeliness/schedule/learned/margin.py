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
_BLUR = 0.1
_SHARE = 0.7


def floor(gap: int) -> int:
    return gap * DAY // 10


def weights_by_age(ages: Ints, memory: str) -> Floats:
    """Ages are in days. The errors of a sparse source, which reach further back, fade over all that time."""
    return (1 - ages / max(REMEMBERED_DAYS, ages[0] + 1)) ** MEMORIES[memory]


def fit_margin(errors: Ints, weights: Floats, *, least: int, most: int, usual_gap: int, sensitivity: str) -> int:
    """The margin, in seconds, that would have cost least: the time waited in vain plus a price for each alert."""
    price, share = SENSITIVITIES[sensitivity]
    order = errors.argsort()
    errors, weights = errors[order], weights[order] / weights.sum()
    if errors[-1] > usual_gap * DAY / 2:
        errors, weights = errors[:-1], weights[:-1]  # One outage is no reason to wait for the next.
    if not len(errors) or (most := min(most, int(errors[-1]))) <= least:
        return least
    margins = least * (most / least) ** _CANDIDATES
    below = errors.searchsorted(margins, side="right")
    covered = np.append(0, weights.cumsum())[below]
    waits = covered * margins - np.append(0, (weights * errors).cumsum())[below]
    late = errors > least / 2
    alerts = weights[late] @ (1 / (1 + (margins / errors[late, None]) ** (1 / _BLUR)))
    best = margins[(waits / (usual_gap * DAY) + price * alerts).argmin()]
    quantile = errors[min(weights.cumsum().searchsorted(1 - share * _SHARE), len(errors) - 1)]
    return max(least, round(min(best, quantile)))
