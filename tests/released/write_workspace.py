"""Writes the synthetic workspace that `test_workspace.py` opens. Run it with a released scenelab installed.

Usage: python tests/released/write_workspace.py COMMIT
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scenes import write_scenes
from services import scenelab, start_scenelab, wait_until

SMALL = ["--recipe=demo", "--set=model.hidden=4", "--set=train.freeze=backbone"]  # copies of it compress well
WEEKLY = ["retrain", "--data=scenes", "--model=streets", *SMALL, "--set=train.epochs=3", "--json"]
LONG = [
    "train",
    "--data=scenes",
    *SMALL,
    "--set=train.epochs=40",
    "--set=execution.checkpoint_minutes=0",
    "--json",
]


def answer(*arguments, cwd):
    done = scenelab(*arguments, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write(folder):
    """Returns what that release answered."""
    write_scenes(folder / "scenes", {"train": 9, "val": 6, "test": 3})
    answers = {"retrain": answer(*WEEKLY, cwd=folder)}
    answers["evaluate"] = answer(
        "evaluate", "models:/streets@champion", "--data=scenes", "--json", cwd=folder
    )
    with start_scenelab(*LONG, "--name=interrupted", cwd=folder) as driver:
        wait_until(lambda: any(folder.glob("workspace/runs/*ed/checkpoints/epoch-0002*")), interval=0.002)
        driver.kill()
    with tempfile.TemporaryDirectory() as other:
        shutil.copytree(folder / "workspace/datasets", Path(other, "workspace/datasets"))
        answers["unbroken"] = answer(*LONG, "--name=unbroken", cwd=other)["losses"]
    return answers


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "answers.json").write_text(json.dumps(write(folder)))
        shutil.rmtree(folder / "workspace/logs")
        with tarfile.open(Path(__file__).with_name(f"workspace-{sys.argv[1]}.tar.xz"), "w:xz") as archive:
            for name in ("answers.json", "workspace"):
                archive.add(folder / name, name)
