"""Damages a source's labels at random, and retrains. No promotion may leave the champion worse.

python benchmarks/label_drill.py [--damages 200] [--seed 0]

Each draw is a whole `retrain` with default limits, in a copy of a champion's workspace, on synthetic scenes.
A promoted model is then scored on test scenes with true labels.

The second part asks how often a model that is 3 points better is promoted. Its models are trained on sound
labels. Its contests draw their images from the test scenes, and go straight to the gate's rule.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from dataclasses import astuple
from itertools import permutations
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from damages import CLASSES, SETTINGS, SPLITS, Drill, is_worse

from scenelab import api
from scenelab.jobs.retrain.gate.rule import ReferenceSplit, Rule, judge, on_reference
from scenelab.pipeline.scores.significance import Counts

CHAMPION_EPOCHS = 3, 6
SOUND_EPOCHS, SOUND_SEEDS = (4, 5, 6, 7, 8, 10, 12, 14), 3
BETTER = 0.025, 0.035  # in mean IoU on the test scenes
CONTESTS = 200  # of each kind


def damaged_retrainings(drills: list[Drill], seeds: range) -> int:
    """Returns how many promotions left the champion worse."""
    outcomes = Counter[str]()
    for seed in seeds:
        drill = drills[seed % len(drills)]
        damage, result, challenger = drill.retrain(seed)
        outcome = result.outcome if result.run else f"{result.outcome} before training"
        if challenger and is_worse(challenger, drill.champion):
            outcome += ", and truly worse"
        outcomes[outcome] += 1
        print(f"{seed:3}  {outcome:28} {damage}", flush=True)
    print(dict(outcomes))
    return outcomes["promoted, and truly worse"]


def sound_models(drill: Drill) -> list[Counts]:
    """The test counts of models that have trained for more or less long."""
    place, models = {"workspace": drill.folder / "sound", "progress": False}, []
    api.ingest(drill.folder / "champion/source", **place)
    for seed, epochs in enumerate(SOUND_EPOCHS * SOUND_SEEDS):
        settings = SETTINGS | {"train.epochs": epochs, "train.seed": seed}
        models.append(
            drill.test(api.train("source", f"run{seed}", recipe="demo", settings=settings, **place).model)
        )
    return models


def promoted_share(pairs: list[tuple[Counts, Counts]], has_new_images: bool) -> float:
    """With `has_new_images`, the new labels and the reference are of other images."""
    rng, rule, wins = np.random.default_rng(0), Rule(), 0
    for contest in range(CONTESTS):
        pair = pairs[contest % len(pairs)]
        drawn = rng.choice(len(pair[0].truth), (2, SPLITS["val"]), replace=False)
        new, reference = (
            [Counts(*(part[images] for part in astuple(counts))) for counts in pair]
            for images in (drawn[0], drawn[int(has_new_images)])
        )
        has_won = judge(*new, CLASSES, rule, range(len(CLASSES))).outcome == "promoted"
        wins += has_won and not on_reference(*reference, CLASSES, rule, ReferenceSplit("", "val"), {}).doubt(
            rule
        )
    return wins / CONTESTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--damages", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        drills = [Drill(Path(folder, str(epochs)), epochs) for epochs in CHAMPION_EPOCHS]
        print(
            "The champions' mean IoU:", *(f"{d.champion.score('mean_iou'):.1%}" for d in drills), flush=True
        )
        models = sound_models(drills[0]) + [drill.champion for drill in drills]
        print("Sound models' mean IoU:", *(f"{counts.score('mean_iou'):.1%}" for counts in models))
        pairs = [
            (better, other)
            for better, other in permutations(models, 2)
            if BETTER[0] <= better.score("mean_iou") - other.score("mean_iou") <= BETTER[1]
        ]
        eligible = [pair for pair in pairs if not is_worse(*pair)]
        print(f"{len(pairs)} pairs lie 3 points apart. In {len(eligible)}, no class truly falls too far")
        assert eligible, "no two models lie 3 points apart"
        shares = [promoted_share(eligible, has_new_images) for has_new_images in (False, True)]
        print(
            f"Promoted: {shares[0]:.1%} with the same validation images, {shares[1]:.1%} with new ones",
            flush=True,
        )
        worse = damaged_retrainings(drills, range(asked.seed, asked.seed + asked.damages))
    assert not worse, f"{worse} promotions left the champion worse"
    assert min(shares) >= 0.9, "a better model is promoted too seldom"


if __name__ == "__main__":
    main()
