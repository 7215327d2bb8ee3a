"""The ``time_between`` interval to suggest for a source that delivers several times a date."""

from __future__ import annotations

import math
from datetime import timedelta

from airflow_timeliness.schedule.learned.experience import Experience
from airflow_timeliness.schedule.learned.units import DAY, HOUR, MINUTE, OBSERVATIONS_NEEDED

_RECENT_DATES = 28
_HEADROOM = 1.1
_ROUND_INTERVALS = (
    *(minutes * MINUTE for minutes in (2, 5, 10, 15, 20, 30, 45, 60, 90)),
    *(hours * HOUR for hours in (2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 18, 20, 24, 30, 36)),
)


def delivers_several_a_date(experience: Experience) -> bool:
    spans = experience.spans[-_RECENT_DATES:]
    busy = sum(span > 0 for span in spans)
    return busy >= OBSERVATIONS_NEEDED and 2 * busy > len(spans)


def fitting_interval(experience: Experience) -> timedelta:
    """A round interval above the longest silence, nights included, of nine recent dates in ten."""
    silences = []
    for entry in range(len(experience.lasts))[-_RECENT_DATES:]:
        follows_on = entry > 0 and experience.predicted_gaps[entry] > 0
        night = experience.lasts[entry] - experience.spans[entry] - experience.lasts[entry - 1] if follows_on else 0
        silences.append(max(night, experience.pauses[entry]))
    needed = _HEADROOM * sorted(silences)[-1 - max(1, len(silences) // 10)]
    whole_days = math.ceil(needed / DAY) * DAY
    return timedelta(seconds=next((interval for interval in _ROUND_INTERVALS if interval >= needed), whole_days))
