"""What `--unlabelled` adds to 20 labelled CamVid frames, when the other training frames have no labels.

Usage: few_labels.py CAMVID SPLIT DRAW..., with its unpacked folder, the split to score on, and seeds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from scenelab import api
from scenelab.jobs.runs.self_training import with_self_labelled
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.storage.workspace import Workspace

LABELLED, CROPS = 20, 4400
# The first model and the second train on CROPS each. The longer control also spends the labelling's time.
LONGER = 2.4
RECIPE = Path(__file__).with_name("heavy-quick.yaml")
SETTINGS = {"data.val_split": None, "train.frozen_features": "stored"}


def few_labelled(source: Path, draw: int, scratch: Path) -> str:
    """A version of the data set `camvid`, so that it shares the stored features."""
    frames = sorted(path.name for path in (source / "train").iterdir())
    (scratch / "unlabelled.txt").write_text(
        "\n".join(np.random.default_rng(draw).permutation(frames)[LABELLED:])
    )
    (scratch / "dataset.yaml").write_text("exclude: unlabelled.txt")
    ingested = api.ingest(source, "camvid", dataset_yaml=scratch / "dataset.yaml", progress=False)
    api.ingest(source, "camvid", progress=False)  # the latest version stays the whole one
    return f"camvid@{ingested.version}"


def scores(source: Path, split: str, draw: int) -> dict[str, float]:
    def recipe(crops: float, images: int) -> api.Recipe:
        return api.load_recipe(RECIPE, SETTINGS | {"train.seed": draw, "train.epochs": round(crops / images)})

    with tempfile.TemporaryDirectory() as scratch:
        data, name, workspace = few_labelled(source, draw, Path(scratch)), f"few-{draw}", Workspace.at()
    dataset, first = Dataset.open(workspace, data), recipe(CROPS, LABELLED)
    extended, second = with_self_labelled(Context(workspace), dataset, first, name, str(source / "train"))
    images = sum(map(extended.sizes().get, second.data.train_splits))
    api.train(
        extended.reference,
        name,
        recipe=second.changed({"train.epochs": round(CROPS / images)}),
        progress=False,
    )
    api.train(data, f"{name}-longer", recipe=recipe(LONGER * CROPS, LABELLED), progress=False)
    runs = {"alone": f"{name}-first", "alone, as long as both": f"{name}-longer", "with unlabelled": name}
    return {
        title: evaluate(Context(workspace), run, dataset, EvaluateOptions(split, from_features=True)).mean_iou
        for title, run in runs.items()
    }


if __name__ == "__main__":
    for draw in map(int, sys.argv[3:]):
        print(
            draw,
            {
                title: round(100 * score, 1)
                for title, score in scores(Path(sys.argv[1]), sys.argv[2], draw).items()
            },
            flush=True,
        )
