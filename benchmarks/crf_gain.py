"""Adds each CRF to a finished run, and compares them with a tuned pydensecrf2 on its test images.

Usage: crf_gain.py RUN [SEEDS [VARIANT]...]. SEEDS is for `discrete`. Each training takes the same time and
has RUN's loss. They are ordinary runs in the workspace, so a second call reuses them.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import dense_crf
import numpy as np
import torch
from step import ON_CELLS
from torch import Tensor

from scenelab.models.images.labels import scaled_size
from scenelab.models.model import Model
from scenelab.models.nn.backbones.timm_models import resized
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage, evenly_spaced
from scenelab.pipeline.features.embed import stored_features, stored_maps
from scenelab.pipeline.recipe import Recipe, flatten
from scenelab.pipeline.scores.metrics import confusion_matrix, near_borders
from scenelab.pipeline.scores.significance import Counts, paired_difference
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.train.stage import train

EQUAL_TIME = {"train.max_minutes": 1, "train.epochs": 100, "data.val_split": None}
ADDED = {"train.freeze": "network", "train.lr": 0.02} | flatten({"model.potentials": ON_CELLS.model_dump()})
CRFS = {
    **{form: ADDED | {"model.crf": form} for form in ("discrete", "continuous", "gaussian")},
    "on-pixels": {"train.freeze": "network", "train.lr": 0.005, "model.crf": "discrete"},
}
TUNING_IMAGES = 20
PEER = "pydensecrf2"


def further_runs(
    workspace: Workspace, dataset: Dataset, run: str, recipe: Recipe, seeds: int, names: list[str]
) -> dict[str, list[Model]]:
    """The control has no CRF, and trains the network further."""
    variants: dict[str, dict[str, Any]] = {"control": {"train.lr": recipe.train.lr / 4}, **CRFS}
    found = defaultdict(list)
    for name in names or variants:
        for seed in range(1, 1 + (seeds if name == "discrete" else 1)):
            variant = recipe.changed(
                EQUAL_TIME | variants[name] | {"train.init_from": run, "train.seed": seed}
            )
            found[name].append(
                Model.load(train(Context(workspace), dataset, variant, f"{run}-{name}-{seed}").model)
            )
    return found


def seen(sample: LabelledImage, scale: float) -> Tensor:
    pixels = np.array(sample.picture.resized(scaled_size(sample.labels.shape, scale)))
    return torch.tensor(pixels).permute(2, 0, 1)[None]


def labels_of(scores: Tensor, sample: LabelledImage) -> np.ndarray:
    return resized(scores, sample.labels.shape)[0].max(0).indices.numpy()


def with_peer(scores: Tensor, image: Tensor, settings: dense_crf.Settings) -> Tensor:
    given = scores[0].log_softmax(0).numpy(), image[0].permute(1, 2, 0).numpy()
    return torch.tensor(dense_crf.probabilities(*given, settings))[None]


def confusions(labels: np.ndarray, sample: LabelledImage, classes: int) -> list[np.ndarray]:
    """Of all pixels, and of those near a border."""
    everywhere, near = np.s_[:], near_borders(sample.labels)
    return [confusion_matrix(sample.labels[part], labels[part], classes) for part in (everywhere, near)]


def scorer(
    base: Model, dataset: Dataset, images: Images
) -> Callable[[Model, LabelledImage], tuple[Tensor, Tensor]]:
    """It gives a model's class scores, and the image as the network saw it."""
    context = Context(Workspace.at(), Resources("local", device="cpu"))
    store = stored_features(context, context.executor(), base, dataset, images)

    @torch.inference_mode()
    def scores(model: Model, sample: LabelledImage) -> tuple[Tensor, Tensor]:
        image = seen(sample, base.card.recipe.data.scale)
        return model.network.eval()(image, frozen=stored_maps(store, base, sample.picture)), image

    return scores


def tuned_peer(base: Model, dataset: Dataset) -> dense_crf.Settings:
    images = dataset.images(["val"])
    scores = scorer(base, dataset, images)
    samples = [images[index] for index in evenly_spaced(len(images), TUNING_IMAGES)]
    inputs = [(scores(base, sample), sample) for sample in samples]

    def mean_iou(settings: dense_crf.Settings) -> float:
        found = ((labels_of(with_peer(*given, settings), sample), sample) for given, sample in inputs)
        return float(
            Counts.from_confusions(confusions(*each, len(base.classes))[0] for each in found).score(
                "mean_iou"
            )
        )

    return dense_crf.tune(mean_iou)


def tested(
    base: Model, further: dict[str, list[Model]], settings: dense_crf.Settings, dataset: Dataset
) -> dict[str, list[list[Counts]]]:
    """By variant: each seed's counts of all pixels, and of those near a border."""
    images, found = dataset.images(["test"]), defaultdict(list)
    scores = scorer(base, dataset, images)
    for sample in map(images.__getitem__, range(len(images))):
        plain, image = scores(base, sample)
        results = {("no CRF", 0): plain, (PEER, 0): with_peer(plain, image, settings)}
        with torch.inference_mode():
            for name, models in further.items():
                for seed, model in enumerate(models):
                    crf = model.network.eval().crf
                    results[name, seed] = crf(plain, image) if crf else scores(model, sample)[0]
        for key, refined in results.items():
            found[key].append(confusions(labels_of(refined, sample), sample, len(base.classes)))
    counts: dict[str, list[list[Counts]]] = defaultdict(lambda: [[], []])
    for (name, _), by_image in found.items():
        for seeds, part in zip(counts[name], zip(*by_image, strict=True), strict=True):
            seeds.append(Counts.from_confusions(part))
    return counts


def print_tables(counts: dict[str, list[list[Counts]]]) -> None:
    print("| | seeds | mean IoU | boundary IoU | class accuracy |\n|---|---:|---:|---:|---:|")
    for name, (whole, near) in counts.items():
        columns = (whole, "mean_iou"), (near, "mean_iou"), (whole, "class_accuracy")
        means = [f"{100 * np.mean([seed.score(metric) for seed in seeds]):.1f}" for seeds, metric in columns]
        print(f"| {name} | {len(whole)} | {' | '.join(means)} |")
    for name in (name for name in counts if name in CRFS):
        for other in (other for other in (PEER, "control") if other in counts):
            gains = [
                paired_difference(*pair, "mean_iou") for pair in zip(counts[name], counts[other], strict=True)
            ]
            cells = [f"{100 * d.mean:+.1f} ({100 * d.low:+.1f} to {100 * d.high:+.1f})" for d in gains]
            print(f"| {name} over {other} | | {' | '.join(cells)} | |")


if __name__ == "__main__":
    run, seeds, names = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1, sys.argv[3:]
    base = Model.load(find_model(workspace := Workspace.at(), run))
    dataset = Dataset.open(workspace, f"{base.card.dataset}@{base.card.dataset_version}")
    further = further_runs(
        workspace, dataset, run, Recipe.model_validate(base.card.recipe.model_dump()), seeds, names
    )
    print(f"{PEER} on val: {(settings := tuned_peer(base, dataset))}")
    print_tables(tested(base, further, settings, dataset))
