"""52 weekly retrainings on synthetic scenes, with a year's accidents and `gc`.

python benchmarks/year_drill.py [--afresh] [--seed 0] [--page FILE]

The champion must never get worse on a fixed test set, and the workspace must stay small.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from forked import scenelab, start_warm_process
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import flip_a_bit, relabel

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.fetch.demo import CLASSES, SUN, write_demo
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.storage.workspace import Workspace

WEEKS, FIRST_IMAGES, WEEKLY_IMAGES, VALIDATION_IMAGES = 52, 48, 2, 40
MOST_SIZE = 4  # times that of one version and its model. The references keep up to three older versions


def upload(scenes: Path, source: Path, week: int) -> None:
    """This week's source, which also undoes last week's accident."""
    shutil.rmtree(source, ignore_errors=True)
    names = sorted(path.name for path in scenes.glob("images/train/*"))
    splits = {"val": names[-VALIDATION_IMAGES:], "train": names[: FIRST_IMAGES + WEEKLY_IMAGES * week]}
    for split, split_names in splits.items():
        for kind in ("images", "labels"):
            (source / kind / split).mkdir(parents=True)
            for name in split_names:
                shutil.copy(scenes / kind / "train" / name, source / kind / split)
    (source / "classes.txt").write_text("\n".join(CLASSES).replace("hedge", "bush" if week >= 8 else "hedge"))


def half_upload(folder: Path) -> None:
    for path in folder.glob("source/*/train/*[02468].png"):
        path.unlink()


def lose_the_sun(folder: Path) -> None:
    relabel(folder / "source", [255 if index == SUN else index for index in range(len(CLASSES))])


def damage_a_shard(folder: Path) -> None:
    flip_a_bit(Dataset.open(Workspace.at(folder / "workspace"), "source").images(["val"]).paths[0])


ACCIDENTS: dict[int, tuple[str, Callable[[Path], object]]] = {
    8: ("a class is renamed", lambda folder: None),
    14: ("half of the photos are missing", half_upload),
    19: ("a class is missing", lose_the_sun),
    24: ("mlflow.db is deleted", lambda folder: (folder / "workspace/mlflow.db").unlink()),
    29: ("the data versions are deleted", lambda folder: shutil.rmtree(folder / "workspace/datasets")),
    34: ("two classes are swapped", lambda folder: relabel(folder / "source", [1, 0])),
    39: ("mlflow.db is emptied", lambda folder: (folder / "workspace/mlflow.db").write_bytes(b"")),
    44: ("a bit flips in a shard", damage_a_shard),
}
BAD_RECIPE_WEEKS, MARGIN_WEEK = (8, 19, 24, 39), 48


def test_score(model: Path, scenes: Path) -> float:
    loaded, confusion = api.load_model(model), 0
    for photo in sorted(scenes.glob("images/test/*")):
        truth = np.asarray(Image.open(scenes / "labels/test" / photo.name)).astype(np.int16)
        confusion += confusion_matrix(truth, loaded.predict(photo), len(CLASSES))
    return Scores.from_confusion(confusion, CLASSES).mean_iou


def year(folder: Path, options: list[str], seed: int) -> None:
    scenes = folder / "scenes"
    write_demo(scenes)
    run = partial(scenelab, folder, folder)
    root = folder / "workspace"
    outcomes = Counter[str]()
    scores = [0.0]
    for week in range(WEEKS):
        upload(scenes, folder / "source", week)
        accident, happen = ACCIDENTS.get(week, ("", lambda folder: None))
        happen(folder)
        settings = [f"train.seed={WEEKS * seed + week}", "train.epochs=4", "train.validate_every=9"]
        settings += ["train.lr=0.2", "train.epochs=1"] if week in BAD_RECIPE_WEEKS else []
        command = ["retrain", "--data=source", "--model=year", "--recipe=demo", "--json", *options]
        for rule in [["--margin=0.5"], []] if week == MARGIN_WEEK else [[]]:
            ended = run(*command, *rule, *(f"--set={setting}" for setting in settings))
            assert ended.status in (0, 3), ended.err
            result = json.loads(ended.out)
            assert result["outcome"] != "unchanged"
        outcomes[result["outcome"]] += 1
        if result["outcome"] == "promoted":
            scores.append(test_score(model := root / "runs" / result["run"] / "model", scenes))
            assert scores[-1] >= scores[-2], "the champion has got worse"
        ended = run("gc")
        assert ended.status == 0, ended.err
        print(
            f"week {week + 1:2}  {result['outcome']:9} test mean IoU {scores[-1]:.1%}  {accident}", flush=True
        )
    ended = run("verify")
    assert ended.status == 0, ended.out
    latest = Dataset.open(Workspace.at(root), "source")
    least = latest.images(["train", "val"]).stored_bytes() + sum(
        path.stat().st_size for path in model.iterdir()
    )
    size = api.du(workspace=root, progress=False)
    print(dict(outcomes), size, f"That is {size.bytes / least:.2f} times one version and one model", sep="\n")
    assert size.bytes < MOST_SIZE * least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--page", type=Path, help="where to keep the model's history page")
    asked = parser.parse_args()
    start_warm_process()
    with tempfile.TemporaryDirectory() as folder:
        try:
            year(Path(folder), ["--afresh"] if asked.afresh else [], asked.seed)
        finally:
            if asked.page:
                shutil.copy(Path(folder, "workspace/retraining/year/history.html"), asked.page)


if __name__ == "__main__":
    main()
