"""Draws accuracy against latency for runs that differ in `model.token`.

Usage: token_curve.py FILE WORKSPACE..., with the workspaces that fields.py leaves in its `--out`.
"""

import sys
from functools import partial

import torch
from matplotlib.figure import Figure
from timing import milliseconds

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace

REPEATS = 15


def main(file: str, folders: list[str]) -> None:
    workspaces = list(map(Workspace.at, folders))
    models = [api.load_model(workspace.run("run") / "model") for workspace in workspaces]
    name = models[0].card.dataset
    scores = [100 * api.evaluate("run", name, keep_seen=True, workspace=one).mean_iou for one in folders]
    photo = Dataset.open(workspaces[0], name).images(["test"])[0].picture
    torch.set_num_threads(1)
    latencies = milliseconds([partial(model.predict, photo) for model in models], REPEATS)

    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "ms for a photo, on one thread", "ylabel": "mean IoU"})
    axes.plot(latencies, scores, "o-")
    for model, latency, score in zip(models, latencies, scores, strict=True):
        token = model.card.recipe.model.token
        axes.annotate(f"model.token={token}", (latency, score), (6, -12), textcoords="offset points")
        print(f"| {token} | {score:.1f} | {latency:.0f} |")
    axes.set_xlim(0, 1.35 * max(latencies))
    axes.margins(y=0.15)
    axes.grid(alpha=0.3)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
