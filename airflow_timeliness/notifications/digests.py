"""Which of a lease's messages go together as a digest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from airflow_timeliness.protocol import LeasedAlert

MOST_SINGLE_MESSAGES = 10

Batch = list[LeasedAlert]
"""What goes out in one call of the notifier."""


def singly(alerts: Sequence[LeasedAlert]) -> list[Batch]:
    return [[alert] for alert in alerts]


def in_digests(alerts: Sequence[LeasedAlert]) -> list[Batch]:
    """A digest holds openings or closings. So these take turns, as often as the order within each source needs."""
    turns: dict[int, Batch] = defaultdict(list)
    last_turns: dict[str, int] = {}
    for alert in alerts:
        turn = max((last_turns.get(subject, 0) for subject in alert.subjects), default=0)
        if alert.is_open != (turn % 2 == 0):
            turn += 1
        last_turns.update(dict.fromkeys(alert.subjects, turn))
        turns[turn].append(alert)
    if all(len(batch) <= MOST_SINGLE_MESSAGES for batch in turns.values()):
        return singly(alerts)
    return [
        batch
        for _, of_turn in sorted(turns.items())
        for batch in ([of_turn] if len(of_turn) > MOST_SINGLE_MESSAGES else singly(of_turn))
    ]
