"""A recipe beside a U-Net that trains for twice its time, on each of some ingested data sets.

Usage: OMP_NUM_THREADS=1 python benchmarks/fields.py DATASET... [--recipe quick] [--seed 0]

A recipe's time is the processor time of `train` and `evaluate`, with no features stored beforehand.
Both sides are scored on all of `test`, or of `val` if there is none.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from unet import Crops, score_unet, train_unet

from scenelab.jobs.runs.run import evaluation_split
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


def scenelab(workspace: Path, *words: str) -> tuple[dict, float]:
    """Runs a command, and returns its result and its processor seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "scenelab.jobs", *words, "--json", f"--workspace={workspace}"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(printed), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fresh_workspace(dataset: Dataset, folder: Path) -> Workspace:
    """Holds the data set without its features. It stays, for a look at the run."""
    workspace = Workspace.at(folder)
    shutil.copytree(
        dataset.folder, workspace.dataset(dataset.name), ignore=shutil.ignore_patterns("features")
    )
    return workspace


def row(dataset: Dataset, arguments: argparse.Namespace) -> str:
    workspace = fresh_workspace(
        dataset, arguments.out / f"{dataset.name}-{arguments.recipe}-{arguments.seed}"
    )
    data, settings = f"--data={dataset.reference}", [f"train.seed={arguments.seed}", *arguments.set]
    options = [f"--recipe={arguments.recipe}", *(f"--set={setting}" for setting in settings)]
    _, training = scenelab(workspace.root, "train", data, "--name=run", *options)
    record = RunRecord.read(RunFolder(workspace.run("run")).record)
    recipe = record.settled_recipe()
    split = evaluation_split(dataset, record.recipe)
    ours, scoring = scenelab(workspace.root, "evaluate", "run", data, f"--split={split}", "--keep-seen")
    cells = [dataset.name, f"{100 * ours['mean_iou']:.1f}", f"{training + scoring:.0f}"]
    if arguments.unet:
        torch.manual_seed(arguments.seed)
        classes, scale = dataset.manifest.classes, recipe.data.scale
        images = dataset.images(recipe.data.train_splits).resampled()
        crops = Crops(images, scale, dataset.name not in arguments.upright, arguments.seed)
        unet = train_unet(crops, len(classes), seconds := arguments.unet * (training + scoring))
        theirs = score_unet(unet, dataset.images([split]), classes, scale)
        cells += [f"{100 * theirs.mean_iou:.1f}", f"{seconds:.0f}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--set", action="append", default=[], help="a recipe key, as KEY=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unet", type=float, default=2, help="its time as a multiple of the recipe's, or 0")
    parser.add_argument(
        "--upright", action="append", default=[], help="a data set that the U-Net must not turn"
    )
    parser.add_argument("--out", type=Path, default=Path("fields"), help="a new folder for the runs")
    arguments = parser.parse_args()
    print(
        f"| data | `{arguments.recipe}`: mean IoU | seconds | U-Net: mean IoU | seconds |\n|---|{'---:|' * 4}"
    )
    for name in arguments.datasets:
        print(row(Dataset.open(Workspace.at(), name), arguments), flush=True)
