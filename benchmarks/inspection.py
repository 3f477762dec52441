"""Misses against false alarms of a run and of the U-Net, and whether a threshold keeps its promise.

Usage: OMP_NUM_THREADS=1 python benchmarks/inspection.py RUN [--group 'REGEX'] [--unet SECONDS]

Each model labels `val` and `test` once, the run from stored features where it has them.
The folder `--out` keeps the scores, and the U-Net's weights.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from unet import Crops, new_unet, train_unet, unet_scores

from scenelab.models.inference.verdicts import Goal, pixel_scores
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, LabelledImage
from scenelab.pipeline.data.folds import clusters_of
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.evaluate.threshold import background_for
from scenelab.pipeline.features.embed import maps_if_stored, store_of_model
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.scores.detection import error_curve, image_score
from scenelab.pipeline.scores.risk_control import Examples, fewest_groups
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

SPLITS = "val", "test"
RATES = 0.02, 0.05, 0.1, 0.2
DIVISIONS = 1000
CALIBRATING = 2 / 3  # of the groups of each kind

Scorer = Callable[[LabelledImage], np.ndarray]


def stored_scores(path: Path, dataset: Dataset, scorer: Callable[[], Scorer]) -> np.ndarray:
    """Returns the score of each image of the SPLITS."""
    if not path.exists():
        images, of_pixels = dataset.images(SPLITS), scorer()
        samples = map(images.__getitem__, range(len(images)))
        np.save(path, [image_score(of_pixels(sample), sample.labels) for sample in samples])
    return np.load(path)


def run_scorer(model: Model, dataset: Dataset, background: int) -> Scorer:
    store = store_of_model(model, dataset, on_gpus=False)

    def scores(sample: LabelledImage) -> np.ndarray:
        frozen = maps_if_stored(store, model, sample.picture)
        return model.label(sample.picture, frozen=frozen, background=background).pixel_scores

    return scores


def unet_scorer(model: Model, dataset: Dataset, background: int, seconds: float, weights: Path) -> Scorer:
    data, classes = model.card.recipe.data, len(model.classes)
    if not weights.exists():
        torch.manual_seed(0)
        crops = Crops(dataset.images(data.train_splits).resampled(), data.scale, True, 0)
        torch.save(train_unet(crops, classes, seconds).state_dict(), weights)
    unet = new_unet(classes, model.network.channels, pretrained=False).eval()
    unet.load_state_dict(torch.load(weights))
    return lambda sample: pixel_scores(
        unet_scores(unet, sample, data.scale).softmax(0)[background].numpy(), background, None
    )


def part(examples: Examples, chosen: np.ndarray) -> Examples:
    return Examples(*(values[chosen] for values in examples))


def curve_row(name: str, scores: np.ndarray, examples: Examples) -> str:
    _, missed, alarms = np.array([*error_curve(scores, examples.has_object), (1, 1, 0)]).T
    cells = [*(alarms[missed <= rate].min() for rate in RATES), missed[alarms <= 0.1].min()]
    return f"| {name} | {' | '.join(f'{100 * cell:.1f}' for cell in cells)} |"


def errors(goal: Goal, scores: np.ndarray, examples: Examples, choosing: np.ndarray) -> list[float]:
    """Chooses on some images. Returns the others' misses by group and by image, and their false alarms."""
    is_flagged = scores >= part(examples, choosing).threshold(goal, scores[choosing])
    defective, sound = ~choosing & examples.has_object, ~choosing & ~examples.has_object
    groups = np.unique(examples.groups[defective], return_inverse=True)[1]
    by_group = np.bincount(groups, ~is_flagged[defective]) / np.bincount(groups)
    return [by_group.mean(), (~is_flagged[defective]).mean(), is_flagged[sound].mean()]


def promise_rows(name: str, scores: np.ndarray, examples: Examples) -> list[str]:
    rng = np.random.default_rng(0)
    defective = np.unique(examples.groups[examples.has_object])
    kinds = defective, np.setdiff1d(examples.groups, defective)
    count = round(CALIBRATING * len(defective))
    divisions = [
        np.isin(
            examples.groups, np.hstack([rng.permutation(k)[: round(CALIBRATING * len(k))] for k in kinds])
        )
        for _ in range(DIVISIONS)
    ]
    rows = []
    for rate in (rate for rate in RATES if fewest_groups(rate) <= count):
        goal = Goal(error="misses", rate=rate)
        found = 100 * np.array([errors(goal, scores, examples, choosing) for choosing in divisions])
        by_group, by_image, alarms = found.mean(0)
        missed = f"{by_group:.1f} ± {found[:, 0].std() / DIVISIONS**0.5:.1f}"
        cells = f"{count} | {100 * rate:g} | {missed} | {by_image:.1f} | {alarms:.1f}"
        rows.append(f"| {name} | {cells} | {100 * (found[:, 0] > 100 * rate).mean():.0f} |")
    return rows


def synthetic_scores(parts: int = 600) -> tuple[np.ndarray, Examples]:
    """Half the parts are defective. Each has up to six photos, whose scores are much alike."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(parts), rng.integers(1, 7, parts))
    has_object = groups % 2 == 0
    log_odds = 3 * has_object + rng.normal(size=parts)[groups] + rng.normal(0, 0.3, len(groups))
    return expit(log_odds), Examples(has_object, groups)


def main(arguments: argparse.Namespace) -> None:
    context = Context(Workspace.at())
    folder = find_model(context.workspace, arguments.run)
    model = Model.load(folder)
    dataset = Dataset.open(context.workspace, f"{model.card.dataset}@{model.card.dataset_version}")
    background = background_for(model.card.statistics, dataset)
    photos = photos_of(context, dataset, SPLITS)
    if arguments.group:
        photos = [photo._replace(group=re.search(arguments.group, photo.id)[0]) for photo in photos]
    val, test = (screen(context, [folder], dataset, split) for split in SPLITS)
    unseen = np.array([*val.indices, *(len(val.ids) + index for index in test.indices)])
    has_object = np.array([set(photo.classes) != {background} for photo in photos])
    examples, is_val = Examples(has_object[unseen], clusters_of(photos)[unseen]), unseen < len(val.ids)

    out = arguments.out
    out.mkdir(exist_ok=True)
    scorers = {arguments.run: lambda: run_scorer(model, dataset, background)}
    if arguments.unet:
        scorers["U-Net"] = lambda: unet_scorer(model, dataset, background, arguments.unet, out / "unet.pt")
    scores = {name: stored_scores(out / f"{name}.npy", dataset, one)[unseen] for name, one in scorers.items()}

    tested = part(examples, ~is_val)
    print(
        f"On test: {tested.has_object.sum()} photos with an object, and {(~tested.has_object).sum()} without."
    )
    print(f"| false alarms at misses of | {' | '.join(f'{rate:.0%}' for rate in RATES)} | misses at 10% |")
    for name, values in scores.items():
        print(curve_row(name, values[~is_val], tested))
    groups = len(set(examples.groups[is_val & examples.has_object]))
    goal = Goal(error="misses", rate=next(rate for rate in RATES if fewest_groups(rate) <= groups))
    for name, values in scores.items():
        _, missed, alarms = errors(goal, values, examples, is_val)
        print(f"{name}, for {goal} on {groups} groups of val: {missed:.1%} missed, {alarms:.1%} false alarms")
    print("| data | groups | goal | missed, by group | by photo | false alarms | divisions over the goal |")
    for row in (
        *promise_rows(dataset.name, scores[arguments.run], examples),
        *promise_rows("synthetic", *synthetic_scores()),
    ):
        print(row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--group", help="matches the part of an image's name that is its group")
    parser.add_argument("--unet", type=float, default=900, help="the seconds that it trains for, or 0")
    parser.add_argument("--out", type=Path, default=Path("inspection"))
    main(parser.parse_args())
