"""Draws the README's picture: test images at the quartiles of a run's mean IoU, with truth and prediction.

Usage: picture.py RUN FILE. The run must have been evaluated on `test`.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import stored_evaluation
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

QUANTILES = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}

if __name__ == "__main__":
    workspace = Workspace.at()
    model = Model.load(folder := find_model(workspace, sys.argv[1]))
    card, count = model.card, len(model.classes)
    dataset = Dataset.open(workspace, f"{card.dataset}@{card.dataset_version}")
    images, mean_ious = dataset.images(["test"]), []
    for entry in stored_evaluation(Context(workspace), folder, dataset, "test").images:
        confusion = np.bincount(entry.cells, entry.counts, count**2).astype(np.int64).reshape(count, count)
        mean_ious.append(Scores.from_confusion(confusion, card.classes).mean_iou or 0)
    order, colours = np.argsort(mean_ious), np.array([*card.palette, (0, 0, 0)], np.uint8)  # void is -1
    figure = Figure((9, 7.6), layout="constrained")
    rows = figure.subplots(len(QUANTILES), 3, subplot_kw={"xticks": [], "yticks": []})
    for axes, (name, quantile) in zip(rows, QUANTILES.items(), strict=True):
        sample = images[int(order[round(quantile * (len(order) - 1))])]
        pictures = sample.image, colours[sample.labels], colours[model.predict(sample.picture)]
        for panel, picture in zip(axes, pictures, strict=True):
            panel.imshow(picture)
        axes[0].set_ylabel(name)
    for panel, title in zip(rows[0], ("photo", "truth", "scenelab"), strict=True):
        panel.set_title(title)
    keys = [
        Patch(color=c / 255, label=name) for name, c in zip([*card.classes, "void"], colours, strict=True)
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(sys.argv[2], dpi=110)
