"""Writes the synthetic workspace that `test_fields_workspace.py` opens. Run it with 0ae3026 installed.

It holds a data set of four bands, stored features, and runs with Muon: finished ones with two phases and with
a teacher, and others that were killed in their only phase, in the head's and in the fine-tuning.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from rasters import write_fields
from scenes import write_scenes
from services import start_scenelab, wait_until
from write_workspace import SMALL, answer

KEYS = ["train.optimizer=muon", "train.frozen_features=stored", "execution.checkpoint_minutes=0"]
TRAIN = ["train", *SMALL, *(f"--set={key}" for key in KEYS), "--json"]
KILLED = {  # each run's options, and the folder in which it reaches a checkpoint
    "muon": (["--data=fields", "--set=train.epochs=30"], "checkpoints"),
    "in-head": (["--data=scenes", "--set=train={head_epochs: 30, epochs: 3}"], "head-checkpoints"),
    "in-tuning": (["--data=scenes", "--set=train={head_epochs: 1, epochs: 30}"], "checkpoints"),
}
FINISHED = {
    "two-phases": ["--set=train={head_epochs: 2, epochs: 2}"],
    "student": ["--set=train={teacher: two-phases, epochs: 2}", "--set=loss.temperature=3"],
}


def write(folder):
    """Returns what that release answered."""
    write_fields(folder / "fields", {"train": 4, "val": 1}, height=16, width=24, dtype="uint8")
    write_scenes(folder / "scenes", {"train": 4, "val": 2})
    for name in ("fields", "scenes"):
        answer("ingest", name, f"--name={name}", "--json", cwd=folder)
    for name, options in FINISHED.items():
        answer(*TRAIN, "--data=scenes", *options, f"--name={name}", cwd=folder)
    for name, (options, checkpoints) in KILLED.items():
        pattern = f"workspace/runs/{name}/{checkpoints}/epoch-0001/checkpoint.json"
        with start_scenelab(*TRAIN, *options, f"--name={name}", cwd=folder) as driver:
            wait_until(lambda pattern=pattern: any(folder.glob(pattern)), interval=0.002)
            driver.kill()
    with tempfile.TemporaryDirectory() as other:
        shutil.copytree(folder / "workspace", Path(other, "workspace"))
        answers = {
            name: answer("evaluate", name, "--data=scenes", "--split=val", "--json", cwd=other)["confusion"]
            for name in FINISHED
        }
        answers["unbroken"] = answer(*TRAIN, *KILLED["muon"][0], "--name=unbroken", cwd=other)["losses"]
    return answers


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "answers.json").write_text(json.dumps(write(folder)))
        shutil.rmtree(folder / "workspace/logs")
        with tarfile.open(Path(__file__).with_name("fields-0ae3026.tar.xz"), "w:xz") as archive:
            for name in ("answers.json", "workspace"):
                archive.add(folder / name, name)
