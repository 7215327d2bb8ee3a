"""Score learned deadlines on a folder of delivery histories, against the best fixed age.

    python benchmarks/learned_score.py FOLDER

Each ``NAME.csv`` is one feed, with a ``delivered_at`` column of ISO 8601 times with offsets. An optional ``feeds.tsv``
with the columns ``feed`` and ``timezone`` gives their zones; the default is UTC. docs/learned.md explains the figures.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from airflow_timeliness import replay

UNSCORED_GAPS = 10
ALERT_PRICE = 10


class Score(NamedTuple):
    cost: float
    alerts: float
    wait: float

    def __str__(self) -> str:
        return f"{self.cost:10.2f}{self.alerts:8.1%}{self.wait:6.2f}"


def score(gaps: NDArray[np.float64], allowed: NDArray[np.float64] | float) -> Score:
    """``allowed`` is how long each gap could have been without an alert."""
    spare = (allowed - gaps)[UNSCORED_GAPS:]
    alerts = np.count_nonzero(spare < 0) / len(spare)
    wait = float(spare.clip(min=0).mean() / np.median(gaps))
    return Score(wait + ALERT_PRICE * alerts, alerts, wait)


def score_feed(path: Path, rule: dict[str, str]) -> tuple[Score, Score]:
    """The scores of the best fixed age and of the rule."""
    moments = pd.to_datetime(pd.read_csv(path, usecols=["delivered_at"])["delivered_at"], utc=True, format="ISO8601")
    results = replay(moments.drop_duplicates(), rule)
    if len(results) < UNSCORED_GAPS + 2:
        raise ValueError(f"a score needs {UNSCORED_GAPS + 2} deliveries, and there are {len(results)}")
    gaps = np.diff([result.delivered_at.timestamp() for result in results])
    allowed = np.array([(result.next_deadline - result.delivered_at).total_seconds() for result in results[:-1]])
    return min(score(gaps, age) for age in set(gaps)), score(gaps, allowed)


def overall(scores: list[Score]) -> Score:
    costs, alerts, waits = zip(*scores, strict=True)
    # A fixed age costs nothing on a feed that is exact to the second, and a geometric mean cannot take a zero.
    return Score(geometric_mean(max(cost, 1e-3) for cost in costs), fmean(alerts), fmean(waits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sensitivity", default="moderate")
    parser.add_argument("--memory", default="moderate")
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.csv"))
    if not paths:
        parser.error(f"{args.folder} holds no CSV file")
    index = args.folder / "feeds.tsv"
    zones = pd.read_csv(index, sep="\t", index_col="feed")["timezone"].to_dict() if index.exists() else {}
    settings = {"mode": "learned", "sensitivity": args.sensitivity, "memory": args.memory}

    print(f"{'':24}{'best fixed age':>24}{'learned':>24}")
    print(f"{'feed':24}" + f"{'cost':>10}{'alerts':>8}{'wait':>6}" * 2)
    rows = []
    for path in paths:
        try:
            rows.append(score_feed(path, settings | {"timezone": zones.get(path.stem, "UTC")}))
        except ValueError as error:
            parser.error(f"{path.name}: {error}")
        print(f"{path.stem:24}{rows[-1][0]}{rows[-1][1]}", flush=True)
    fixed, learned = (overall(list(column)) for column in zip(*rows, strict=True))
    print(f"{'overall':24}{fixed}{learned}")
    print(f"The learned deadlines cost {learned.cost / fixed.cost:.2f} of the best fixed age.")


if __name__ == "__main__":
    main()
