"""Adds each CRF to one network trained on CamVid, and compares them with pydensecrf2 on the test frames.

Usage: crf_camvid.py SOURCE. Trainings are ordinary runs in the workspace, so a second call reuses them.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import dense_crf
import numpy as np
import torch

from scenelab.jobs.recipes import load_recipe
from scenelab.models import Model
from scenelab.models.labels import VOID
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.ingest import ingest
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix, near_borders
from scenelab.pipeline.train import train
from scenelab.pipeline.workspace import Workspace

LONGER = ["train.init_from=crf-base", "train.epochs=1", "train.seed=1"]
CRF_ALONE = [*LONGER, "train.freeze=network", "train.lr=5e-3"]  # on val, this beat training both
RUNS = {
    "base": ["train.epochs=16", "train.validate_every=16"],
    "control": [*LONGER, "train.lr=2e-4"],
    **{form: [*CRF_ALONE, f"model.crf={form}"] for form in ("gaussian", "discrete", "continuous")},
    # pydensecrf2 is tuned for mean IoU alone, and reaches further.
    "control-unweighted": [*LONGER, "train.lr=2e-4", "loss.weighting=none"],
    "discrete-unweighted": [
        *CRF_ALONE,
        "model.crf=discrete",
        "loss.weighting=none",
        "model.potentials.bilateral_dilation=4",
    ],
}
TUNING_STRIDE = 4  # val is one video, so neighbouring frames add little

Predictor = Callable[[LabelledImage], np.ndarray]


def only_borders(truth: np.ndarray) -> np.ndarray:
    return np.where(near_borders(truth), truth, VOID)


@torch.inference_mode()
def log_probabilities(model: Model, sample: LabelledImage) -> np.ndarray:
    image = torch.tensor(np.array(sample.image)).permute(2, 0, 1)[None]
    return model.network(image)[0].log_softmax(0).numpy()


def with_dense_crf(model: Model, validation: Images) -> Predictor:
    samples = [validation[index] for index in range(0, len(validation), TUNING_STRIDE)]
    inputs = [(log_probabilities(model, s), np.array(s.image), s.labels) for s in samples]
    classes = model.card.classes

    def mean_iou(settings: dense_crf.Settings) -> float:
        confusion = sum(
            confusion_matrix(truth, dense_crf.refine(scores, image, settings), len(classes))
            for scores, image, truth in inputs
        )
        return Scores.from_confusion(confusion, classes).mean_iou

    best = dense_crf.tune(mean_iou)
    print(f"pydensecrf2 on val: {best}")
    return lambda sample: dense_crf.refine(log_probabilities(model, sample), np.array(sample.image), best)


def compare(labellers: dict[str, Predictor], images: Images, classes: list[str]) -> None:
    """Every image goes through all labellers in turn, so that their times meet the same machine."""
    confusions = {name: np.zeros((2, len(classes), len(classes)), np.int64) for name in labellers}
    seconds: dict[str, list[float]] = {name: [] for name in labellers}
    for index in range(len(images)):
        sample = images[index]
        truths = sample.labels, only_borders(sample.labels)
        for name, label in labellers.items():
            started = time.perf_counter()
            prediction = label(sample)
            seconds[name].append(time.perf_counter() - started)
            confusions[name] += [confusion_matrix(truth, prediction, len(classes)) for truth in truths]
    print(
        "| | mean IoU | class accuracy | global accuracy | boundary IoU | time per image |\n|---|"
        + "---:|" * 5
    )
    for name in labellers:
        whole, band = (Scores.from_confusion(confusion, classes) for confusion in confusions[name])
        figures = whole.mean_iou, whole.class_accuracy, whole.global_accuracy, band.mean_iou
        cells = [name, *(f"{100 * x:.1f}" for x in figures), f"{1000 * np.median(seconds[name]):.0f} ms"]
        print(f"| {' | '.join(cells)} |")


def predict(model: Model, sample: LabelledImage) -> np.ndarray:
    return model.predict(sample.image)


if __name__ == "__main__":
    workspace = Workspace.at()
    ingest(workspace, sys.argv[1], "camvid")
    dataset = Dataset.open(workspace, "camvid")
    models = {
        name: Model.load(train(workspace, dataset, load_recipe("resnet18", settings), f"crf-{name}").model)
        for name, settings in RUNS.items()
    }
    torch.set_num_threads(1)  # pydensecrf2 has no more
    labellers: dict[str, Predictor] = {name: partial(predict, model) for name, model in models.items()}
    labellers["pydensecrf2"] = with_dense_crf(models["base"], dataset.images(["val"]))
    compare(labellers, dataset.images(["test"]), dataset.manifest.classes)
