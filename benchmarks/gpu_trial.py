"""The first trial of a GPU host: the CUDA tests, the benchmarks of gpu.py, and a training of `default`.

It needs neither Ray nor MLflow. Each part's output goes to FOLDER/PART.txt, and a part that has one is not
run again. The status is 75 while parts remain, so repeat the command until it is another. It is sized
for one H100, and stops after 25 minutes.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.jobs.recipes import load_recipe
from scenelab.models.model import Model
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.stage import TrainOptions, train

ROOT = Path(__file__).parents[1]
RUN = "gpu-trial"
UNFINISHED = 75  # the exit status
TRIAL_MINUTES = 25
TRAINING_MINUTES = 7  # so that, with its features, it also fits in one part of 9 minutes
THIS_PROCESS = Resources("local", workers=1)
TESTS = [
    "tests/models/ops/test_cuda.py",
    "tests/models/ops/test_scan.py",
    "tests/pipeline/train/test_batch_norm.py",
    "tests/pipeline/train/test_train_step.py",
]


class OutOfTime(Exception):
    """No OSError, which a training would take for an outage of its bucket."""


def output_of(arguments: list[str], deadline: float) -> str:
    command = [sys.executable, *arguments]
    seconds = deadline - time.monotonic()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=min(seconds, 1e6))
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def training(workspace: Workspace, dataset: Dataset, settings: list[str], deadline: float) -> str:
    def stop_in_time(*progress: object) -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    limits = "execution.checkpoint_minutes=0.5", f"train.max_minutes={TRAINING_MINUTES}"
    recipe = load_recipe("default", [*limits, *settings])
    context = Context(workspace, replace(THIS_PROCESS, device=recipe.execution.device), stop_in_time)
    result = train(context, dataset, recipe, RUN, TrainOptions(tracked=False))
    record = RunRecord.read(RunFolder(workspace.run(RUN)).record)
    epochs = [
        epoch.model_dump_json(include={"number", "loss", "images_per_second", "data_wait"})
        for epoch in record.history
    ]
    minutes = record.history[-1].elapsed_seconds / 60
    is_shortened = any(epoch.out_of_time for epoch in record.history)
    summary = f"{minutes:.1f} minutes{', shortened' * is_shortened}, in batches of {record.batch_size}"
    return "\n".join([*epochs, summary, *result.warnings])


def scores(workspace: Workspace, dataset: Dataset, deadline: float) -> str:
    def confusion(images: Images, model: Model, index: int) -> object:
        sample = images[index]
        return confusion_matrix(sample.labels, model.predict(sample.image), len(model.classes))

    model = Model.load(str(RunFolder(workspace.run(RUN)).model))
    images = dataset.images(["test"])
    executor = Context(workspace, THIS_PROCESS).executor()
    started = time.monotonic()
    total = sum(executor.map_with_model(model, partial(confusion, images), range(len(images))))
    speed = len(images) / (time.monotonic() - started)
    return f"{Scores.from_confusion(total, model.classes).summary()}, at {speed:.1f} images a second"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "dataset", nargs="?", help="an ingested one with a split `test`, or none to train nothing"
    )
    parser.add_argument("--workspace", help="the folder that holds it")
    parser.add_argument("--out", type=Path, default=Path("gpu-trial"), metavar="FOLDER")
    parser.add_argument("--minutes", type=float, help="run one part, and stop it after so long")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="changes `default`")
    parser.add_argument("--cpu", action="store_true", help="rehearse all but the tests without a GPU")
    given = parser.parse_args()

    parts: dict[str, Callable[[float], str]] = {}
    if not given.cpu:
        output_of(["-c", "import torch; torch.cuda.init()"], float("inf"))  # or the tests would be skipped
        parts["tests"] = partial(
            output_of, ["-m", "pytest", "--noconftest", "-W", "error:The GPU kernel", *TESTS]
        )
    for table in ("network", "kernels"):
        parts[table] = partial(output_of, ["benchmarks/gpu.py", table, *(["--cpu"] if given.cpu else [])])
    if given.dataset:
        dataset = Dataset.open(workspace := Workspace.at(given.workspace), given.dataset)
        parts["training"] = partial(training, workspace, dataset, given.set)
        parts["scores"] = partial(scores, workspace, dataset)
    given.out.mkdir(parents=True, exist_ok=True)
    left = [name for name in parts if not (given.out / f"{name}.txt").exists()]
    deadline = time.monotonic() + 60 * (given.minutes or TRIAL_MINUTES)
    for name in left[: 1 if given.minutes else None]:
        try:
            print(text := parts[name](deadline))
        except (OutOfTime, subprocess.TimeoutExpired):
            break
        (given.out / f"{name}.txt").write_text(text)
        left.remove(name)
    print(f"Parts left: {', '.join(left) or 'none'}")
    return UNFINISHED if left else 0


if __name__ == "__main__":
    sys.exit(main())
