"""Measures the promotion rule as one measures a test, on the stored confusion matrices of evaluated runs.

python benchmarks/gate.py DATASET SPLIT WEAK_RUN RUN RUN... [--margin M] [--max-class-drop D]

The RUNs differ only in their seed. A model that is worse by some points is one of them that takes WEAK_RUN's
labels on a share of the pixels. A contest draws two different seeds, and as many images as the split has,
with replacement.
"""

import argparse
from dataclasses import astuple

import numpy as np
from scipy.optimize import brentq

from scenelab.jobs.retrain.gate.rule import Rule, judge
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import stored_evaluation
from scenelab.pipeline.scores.significance import Counts
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

CONTESTS = 500  # of each kind
GAINS = -3, -1, 0, 1, 3  # in points of mean IoU


def mixed(own: Counts, weak: Counts, share: float) -> Counts:
    return Counts(*((1 - share) * a + share * b for a, b in zip(astuple(own), astuple(weak), strict=True)))


def worse_by(seeds: list[Counts], weak: Counts, points: float) -> list[Counts]:
    """On average. Each keeps the luck of its seed."""

    def loss(share: float) -> float:
        return 100 * np.mean([s.score("mean_iou") - mixed(s, weak, share).score("mean_iou") for s in seeds])

    share = brentq(lambda share: loss(share) - points, 0, 1)
    return [mixed(own, weak, share) for own in seeds]


def promoted_share(
    challengers: list[Counts], champions: list[Counts], classes: list[str], rule: Rule
) -> float:
    rng, images, wins = np.random.default_rng(0), len(champions[0].truth), 0
    for _ in range(CONTESTS):
        (one, other), drawn = rng.choice(len(champions), 2, replace=False), rng.integers(images, size=images)
        ours, theirs = (
            Counts(*(part[drawn] for part in astuple(c))) for c in (challengers[one], champions[other])
        )
        wins += judge(ours, theirs, classes, rule, range(len(classes))).outcome == "promoted"
    return wins / CONTESTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "split", "weak"):
        parser.add_argument(name)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--margin", type=float)
    parser.add_argument("--max-class-drop", type=float, default=Rule().max_class_drop)
    asked, workspace = parser.parse_args(), Workspace.at()
    dataset, rule = (
        Dataset.open(workspace, asked.dataset),
        Rule(margin=asked.margin, max_class_drop=asked.max_class_drop),
    )
    weak, *seeds = (
        stored_evaluation(Context(workspace), find_model(workspace, run), dataset, asked.split).counts()
        for run in (asked.weak, *asked.runs)
    )
    print("mean IoU:", *(f"{counts.score('mean_iou'):.1%}" for counts in (weak, *seeds)))
    for gain in GAINS:
        sides = seeds, worse_by(seeds, weak, abs(gain))
        share = promoted_share(*sides[:: 1 if gain > 0 else -1], dataset.manifest.classes, rule)
        print(f"{gain:+} points: promoted in {share:.1%} of {CONTESTS} contests")


if __name__ == "__main__":
    main()
