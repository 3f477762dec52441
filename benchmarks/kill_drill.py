"""Kills `scenelab retrain` 20 times, at seeded moments, and checks what it leaves each time.

python benchmarks/kill_drill.py [SEED [ROUNDS]]

A round has one kill in each stage. It swaps the classes, so that its challenger wins and reaches promotion.
"""

import itertools
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import write_scenes
from services import descendants, is_running, scenelab, start_scenelab, wait_until

from scenelab.pipeline import load_model
from scenelab.pipeline.compute import connection
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.tracker.registry import Registry
from scenelab.pipeline.training.checkpoint import Checkpoint
from scenelab.pipeline.workspace import Workspace

SETTINGS = ["train.epochs=6", "train.batch_size=2", "train.lr=0.01", "execution.checkpoint_minutes=0"]
COMMAND = ["retrain", "--data", "source", "--model", "drill", "--recipe", "demo", "--max-class-drop", "1"]
COMMAND += [f"--set={setting}" for setting in SETTINGS]
LONGEST_DELAY = {"ingest": 0.6, "training": 0.3, "checkpoint": 0.0, "promotion": 0.15}
PHOTO = Image.new("RGB", (32, 24))


class Drill:
    def __init__(self, folder: Path, seed: int) -> None:
        import ray

        self.folder, self.random = folder, random.Random(seed)
        self.workspace = Workspace.at(folder / "workspace")
        self.environment = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        self.loads, self.faults, self.is_over = 0, list[str](), threading.Event()

    def new_data(self, number: int, order: tuple[int, ...]) -> None:
        source = write_scenes(self.folder / "source", {"train": 20 + number, "val": 8}, seed=number)
        table = np.array([*order, *range(3, 256)], np.uint8)
        for path in source.glob("labels/*/*"):
            Image.fromarray(table[np.asarray(Image.open(path))]).save(path)

    def finish(self) -> str:
        done = scenelab(*COMMAND, cwd=self.folder, **self.environment)
        assert done.returncode == 0, done.stderr
        return next(line for line in done.stdout.splitlines() if line.startswith(("Promoted", "Rej", "Unch")))

    def kill_in(self, stage: str) -> str:
        """Returns what was found afterwards."""
        runs, progress = self.workspace.root / "runs", self.folder / "progress"
        before, partial = self.positions(), set(runs.glob("*/checkpoints/*/.*.partial"))
        with start_scenelab(*COMMAND, cwd=self.folder, **self.environment) as driver:
            if stage in ("ingest", "promotion"):
                cue = "Ingesting" if stage == "ingest" else "The challenger wins"
                wait_until(lambda: cue in progress.read_text(), process=driver, interval=0.005)
            else:
                wait_until(lambda: self.positions() != before, process=driver)
            workers = descendants(psutil.Process().pid, "ray::RayTrainWorker")
            finished = self.positions()
            time.sleep(delay := self.random.uniform(0, LONGEST_DELAY[stage]))
            if stage == "checkpoint":
                self.freeze_in_a_write(workers[0], partial, driver)
                finished = self.positions()
                workers[0].kill()
            driver.kill()
        wait_until(lambda: not any(map(is_running, workers)), 60)
        after = self.positions()
        assert all(after.get(run, "") >= position for run, position in finished.items()), (
            "a checkpoint is lost"
        )
        for run, position in after.items():
            Checkpoint.read(runs / run / "checkpoints" / position)
        newest = [position for run, position in after.items() if before.get(run) != position]
        return (
            f"{stage:<11}{delay:5.2f} s  versions {self.whole_versions()}  "
            f"champion {Registry(self.workspace, 'drill').champion()}  {' '.join(newest)}"
        )

    def freeze_in_a_write(self, worker: psutil.Process, earlier: set[Path], driver: object) -> None:
        """A write takes a millisecond, so the worker is paused again and again until it is inside one."""

        def is_writing() -> bool:
            worker.resume()
            time.sleep(self.random.uniform(0, 0.002))
            worker.suspend()
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, interval=0.0005)
            return bool(set(self.workspace.root.glob("runs/*/checkpoints/*/.*.partial")) - earlier)

        wait_until(is_writing, process=driver, interval=0)

    def positions(self) -> dict[str, str]:
        """Each run's newest whole checkpoint."""
        try:
            states = sorted(self.workspace.root.glob("runs/*/checkpoints/*/checkpoint.json"))
        except FileNotFoundError:  # an old one was being removed
            return self.positions()
        return {path.parents[2].name: path.parent.name for path in states}

    def whole_versions(self) -> int:
        manifests = list(self.workspace.root.glob("datasets/source/versions/*.json"))
        for reference in ("source", *(f"source@{path.stem}" for path in manifests)):
            dataset = Dataset.open(self.workspace, reference)
            images = dataset.images(list(dataset.manifest.splits))
            assert all(images[index].labels.size for index in range(len(images)))
        return len(manifests)

    def keep_loading_the_champion(self) -> None:
        while not self.is_over.wait(2):
            try:
                load_model("models:/drill@champion", self.workspace.root).predict(PHOTO)
                self.loads += 1
            except Exception as error:
                self.faults.append(repr(error))


def main(seed: int = 0, rounds: int = 5) -> None:
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "SCENELAB_WORKSPACE"):
        os.environ.pop(name, None)
    connection.connect()
    with tempfile.TemporaryDirectory() as folder:
        drill, orders = Drill(Path(folder), seed), list(itertools.permutations(range(3)))
        drill.new_data(0, orders[0])
        print(drill.finish())
        (watcher := threading.Thread(target=drill.keep_loading_the_champion, daemon=True)).start()
        for number, order in enumerate(orders[1 : 1 + rounds], 1):
            drill.new_data(number, order)
            for stage in LONGEST_DELAY:
                print(drill.kill_in(stage), flush=True)
        print(drill.finish(), drill.finish(), sep="\n")
        drill.is_over.set()
        watcher.join()
        print(f"The champion loaded {drill.loads} times, and failed to {len(drill.faults)} times")
        assert not drill.faults, drill.faults


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
