"""Takes samples in turns and compares medians, so that a busy machine slows both sides of a ratio alike."""

import statistics
import time
from dataclasses import dataclass

from tabulate import tabulate


@dataclass(frozen=True)
class Ratio:
    title: str
    seconds: float
    baseline: str
    baseline_seconds: float
    target: float

    @property
    def value(self):
        return self.seconds / self.baseline_seconds

    @property
    def holds(self):
        return self.value <= self.target


def timed(work):
    """Turns `work` into a sampler: a function that returns seconds."""

    def sample():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return sample


def medians(*samplers, rounds, warm_up=1):
    samples = [[] for _ in samplers]
    turns = list(zip(samplers, samples, strict=True))
    for _ in range(warm_up + rounds):
        for sampler, taken in turns:
            taken.append(sampler())
        # Whichever goes second finds the caches warm.
        turns.reverse()
    return [statistics.median(taken[warm_up:]) for taken in samples]


def print_ratios(ratios):
    """Returns whether any has missed its target."""
    headers = ["Work", "ms", "Baseline", "ms", "Ratio", "At most", ""]
    rows = [
        (
            r.title,
            r.seconds * 1000,
            r.baseline,
            r.baseline_seconds * 1000,
            r.value,
            r.target,
            "" if r.holds else "MISSED",
        )
        for r in ratios
    ]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", ",.1f", "", ",.1f", ".3f", "g")))
    return not all(ratio.holds for ratio in ratios)
