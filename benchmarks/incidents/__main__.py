"""Prints the scores of causes and warnings in a seeded simulation, and fails if one is below its target."""

from __future__ import annotations

import argparse
from collections import Counter
from random import Random

from benchmarks.incidents.monitor import Monitor
from benchmarks.incidents.pipelines import DAY, family
from benchmarks.incidents.scheduler import Scheduler

QUIET_DAYS = 14
TARGETS = (
    ("misses with the true root named", "misses", 0.95),
    ("misses with an upstream that were warned of", "misses with an upstream", 0.80),
    ("warnings that came true", "warnings", 0.90),
)


def simulate(sources: int, days: int, seed: int, repair_hours: float) -> Counter[str]:
    """The days that count follow two quiet weeks, which give the tasks a past."""
    score: Counter[str] = Counter()
    layout = Random(seed)
    while (left := sources - score["sources"]) > 0:
        size, name = min(layout.randint(5, 60), left), f"from{score['sources']}"
        scheduler = Scheduler(family(layout, name, size), Random(f"{seed} {name}"), QUIET_DAYS * DAY, repair_hours)
        Monitor(scheduler, score)
        scheduler.env.run((QUIET_DAYS + days) * DAY)
        score.update({"sources": size, "faults": len(scheduler.faults)})
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=1000)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--seed", type=int, default=2, help="The code was tuned on seed 1")
    parser.add_argument("--repair-hours", type=float, default=5, help="The median time until a failed task is cleared")
    score = simulate(**vars(parser.parse_args()))
    for what, count in sorted(score.items()):
        print(f"{count:8,}  {what}")
    shares = [(part, score[part] / score[whole], target) for part, whole, target in TARGETS]
    for part, share, target in shares:
        print(f"{share:8.1%}  {part} (target: {target:.0%})")
    untold = score["misses that went untold"]
    print(f"{untold:8,}  misses that went untold (target: 0)")
    raise SystemExit(bool(untold) or any(share < target for _, share, target in shares))


if __name__ == "__main__":
    main()
