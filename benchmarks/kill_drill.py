"""Stops `scenelab retrain` at seeded moments, and checks what it leaves each time.

python benchmarks/kill_drill.py [--faults N] [--fault kill|term|interrupt|full] [--ray] [--folder FOLDER]

Each new version of the data swaps the classes, so that its challenger wins and reaches promotion. `full`
fills the disk of --folder, so give it a small one of its own.
"""

import argparse
import itertools
import json
import logging
import os
import random
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from forked import Ended, scenelab, start_warm_process
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import relabel, write_scenes
from services import descendants, wait_until

from scenelab import api
from scenelab.jobs.retrain.gate.decisions import decisions_in
from scenelab.pipeline.compute import connection
from scenelab.pipeline.tracking.registry import Registry
from scenelab.pipeline.train.checkpoint import Checkpoints

SETTINGS = ["train.epochs=4", "train.batch_size=2", "train.lr=0.01", "execution.checkpoint_minutes=0"]
COMMAND = ["retrain", "--data=source", "--model=drill", "--recipe=demo", "--json", "--accept-data"]
COMMAND += ["--max-class-drop=1", *(f"--set={setting}" for setting in SETTINGS)]
CUES = {
    "ingest": ("Ingesting", 0.06),
    "training": ("Training ", 0.8),
    "promotion": ("The challenger wins", 0.1),
}
"""The message that starts a stage, and the most seconds after it."""
STAGES = "ingest", "training", "checkpoint", "promotion", "after the alias"
SIGNALS = {"kill": signal.SIGKILL, "term": signal.SIGTERM, "interrupt": signal.SIGINT}
MESSAGES = {"term": "Interrupted.", "interrupt": "Interrupted.", "full": "make room"}
ORDERS = (0, 1, 2), (1, 2, 0), (2, 0, 1)


def strike(fault: str) -> None:
    if fault in SIGNALS:
        return os.kill(os.getpid(), SIGNALS[fault])
    with suppress(OSError), Path("filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


def arm(fault: str, stage: str, draw: float, ray: str | None) -> None:
    """In the command's own process. `draw`, from 0 to 1, chooses the moment within the stage."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update({"RAY_ADDRESS": ray} if ray else {})
    if stage == "after the alias":
        move = Registry.point_at
        Registry.point_at = lambda self, version: (move(self, version), strike(fault))
    elif stage == "checkpoint":  # between the writing of one of its files and that file's renaming
        renames, chosen = itertools.count(), int(12 * draw)

        def watch(event: str, arguments: tuple) -> None:
            if event == "os.rename" and "checkpoints" in str(arguments[0]) and next(renames) == chosen:
                strike(fault)

        sys.addaudithook(watch)
    else:
        (cue, seconds), handler = CUES[stage], logging.Handler()
        timer = threading.Timer(draw * seconds * (20 if ray and stage == "training" else 1), strike, [fault])
        timer.daemon = True
        handler.emit = lambda record: (
            record.getMessage().startswith(cue) and not timer.ident and timer.start()
        )
        logging.getLogger("scenelab").addHandler(handler)


class Drill:
    def __init__(self, folder: Path, output: Path, ray: str | None) -> None:
        self.folder, self.ray, self.root = folder, ray, folder / "workspace"
        self.run, self.versions = partial(scenelab, folder, output), 0
        self.place = {"workspace": self.root, "progress": False}

    def new_data(self) -> None:
        source = write_scenes(self.folder / "source", {"train": 20, "val": 8}, seed=self.versions)
        relabel(source, ORDERS[self.versions % len(ORDERS)])
        self.versions += 1

    def finish(self) -> str:
        ended = self.run(*COMMAND)
        assert ended.status == 0, ended.err
        return json.loads(ended.out)["outcome"]

    def champion(self) -> int:
        """It must load, and label."""
        api.load_model("models:/drill@champion", workspace=self.root).predict(Image.new("RGB", (32, 24)))
        return next(entry.version for entry in api.inventory(**self.place).models if entry.champion)

    def progress(self) -> dict[str, str]:
        """How far each run has come, in an order that sorts."""
        return {
            run.name: "finished"
            if (run / "model/model.json").exists()
            else Checkpoints(run / "checkpoints").position() or ""
            for run in self.root.glob("runs/[!.]*")
        }

    def fail(self, fault: str, stage: str, draw: float) -> Ended:
        before = self.progress()
        ended = self.run(*COMMAND, prepare=partial(arm, fault, stage, draw, self.ray))
        is_due = stage != "promotion" and fault != "full" and not self.ray
        assert ended.status or not is_due, "the signal was lost"
        (self.folder / "filler").unlink(missing_ok=True)
        wait_until(lambda: not descendants(psutil.Process().pid, "ray::RayTrainWorker"), 60)
        if ended.status and fault in MESSAGES:
            assert ended.status == 1, ended
            assert MESSAGES[fault] in ended.err, ended.err
            assert "Traceback" not in ended.err, ended.err
        elif ended.status:
            assert ended.status == -signal.SIGKILL, ended.err
        after = self.progress()
        assert all(after[run] >= position for run, position in before.items()), "a checkpoint is lost"
        verified = api.verify(**self.place)
        assert verified.is_sound, verified
        return ended


def drill(state: Drill, fault: str, count: int, seed: int) -> None:
    draws, struck = random.Random(seed), Counter[str]()
    stages = [stage for stage in STAGES if not (state.ray and stage == "checkpoint")]  # a worker writes those
    state.new_data()
    state.finish()
    champion = state.champion()
    while sum(struck[stage] for stage in stages) < count:
        state.new_data()
        for stage in stages:
            ended = state.fail(fault, stage, draws.random())
            before, champion = champion, state.champion()
            assert champion >= before
            struck[stage] += ended.status != 0
            struck["with the alias moved"] += ended.status != 0 and champion > before
            if ended.status == 0 or champion > before:
                break
        api.gc(**state.place)
        print(dict(struck), flush=True)
    state.finish()
    history = decisions_in(state.root / "retraining/drill")
    promoted = [decision.champion for decision in history if decision.outcome == "promoted"]
    assert promoted == list(range(1, state.champion() + 1)), "the history lacks a promotion, or has one twice"
    print(f"Passed. {len(promoted)} of {state.versions} versions were promoted, each exactly once")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--fault", choices=[*SIGNALS, "full"], default="kill")
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path)
    asked, address = parser.parse_args(), None
    if asked.fault == "full" and not asked.folder:
        parser.error("--fault full needs a --folder whose disk may be filled")
    os.environ.pop("RAY_ADDRESS", None)
    start_warm_process()
    if asked.ray:
        connection.connect()
        import ray

        address = ray.get_runtime_context().gcs_address
    with tempfile.TemporaryDirectory(dir=asked.folder) as folder, tempfile.TemporaryDirectory() as output:
        drill(Drill(Path(folder), Path(output), address), asked.fault, asked.faults, asked.seed)


if __name__ == "__main__":
    main()
