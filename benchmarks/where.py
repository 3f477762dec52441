"""Draws where each part mends a network's labels and where it breaks them, on the middle test image.

Usage: where.py DATASET FILE PAIR..., where a PAIR is WITH:WITHOUT, two runs. They fill the grid row by row.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from scenelab.models.model import Model
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

BACKBONES, PARTS = ("weak", "middling", "strong"), ("DAG-RNN", "class weights", "CRF")
MENDED, BROKEN = (0.0, 0.4, 0.9), (0.95, 0.45, 0.0)

if __name__ == "__main__":
    name, file, *pairs = sys.argv[1:]
    images = Dataset.open(workspace := Workspace.at(), name).images(["test"])
    sample = images[len(images) // 2]
    faded = np.asarray(sample.image.convert("L").convert("RGB")) / 510 + 0.5
    figure = Figure((9, 7.3), layout="constrained")
    grid = figure.subplots(len(BACKBONES), len(PARTS), subplot_kw={"xticks": [], "yticks": []})
    for panel, pair in zip(grid.flat, pairs, strict=True):
        models = (Model.load(find_model(workspace, run)) for run in pair.split(":"))
        now, before = (model.predict(sample.picture) == sample.labels for model in models)
        picture = faded.copy()
        picture[now & ~before], picture[before & ~now] = MENDED, BROKEN
        panel.imshow(picture)
    for panel, part in zip(grid[0], PARTS, strict=True):
        panel.set_title(part)
    for panel, backbone in zip(grid[:, 0], BACKBONES, strict=True):
        panel.set_ylabel(backbone)
    keys = [
        Patch(color=MENDED, label="right only with the part"),
        Patch(color=BROKEN, label="right only without it"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(file, dpi=100)
    Image.open(file).convert("RGB").quantize(128).save(file, optimize=True)  # half the bytes
