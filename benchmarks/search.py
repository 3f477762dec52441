"""What early stopping saves and loses: a search of 16 trials with it, and the same 16 without.

    python benchmarks/search.py steel --epochs 15    # an ingested data set; needs the extra `bench`

The times are processor times of the whole command, with Ray's processes. Features are stored beforehand.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

SPACE = {
    "train.head_lr": {"min": 0.001, "max": 0.03, "log": True},
    "train.weight_decay": {"min": 0.01, "max": 1, "log": True},
    "model.token_dropout": {"min": 0, "max": 0.5},
    "data.splice": {"min": 0, "max": 1},
    "loss.iou": {"min": 0.25, "max": 4, "log": True},
}


def search(data: str, epochs: int, trials: int, early_stopping: bool) -> tuple[float, dict[str, Any]]:
    """Runs a new search, and returns its processor time and its result."""
    settings = {"train.epochs": epochs, "train.frozen_features": "stored"}
    study = {"recipe": "quick", "set": settings, "search": SPACE}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        path = Path(folder, f"search-{uuid.uuid4().hex[:6]}.yaml")
        path.write_text(json.dumps(study | {"trials": trials, "early_stopping": early_stopping}))
        command = [sys.executable, "-m", "scenelab.jobs", "ablate", str(path), "--data", data, "--json"]
        seconds = processor_seconds(psutil.Popen(command, stdout=output))
        output.seek(0)
        return seconds, json.load(output)


def processor_seconds(command: psutil.Popen) -> float:
    """Waits for a command, and watches its descendants, as nothing collects the times of Ray's workers."""
    seconds = {}
    while command.poll() is None:
        for process in (command, *command.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds[process.pid] = times.user + times.system
        time.sleep(0.5)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return sum(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()

    search(arguments.data, epochs=1, trials=1, early_stopping=False)  # stores the features of every split
    print(
        "| early stopping | processor time | finished trials | validation mean IoU | test mean IoU | winner |"
    )
    print("|---|---:|---:|---:|---:|---|")
    for early_stopping in (True, False):
        seconds, result = search(arguments.data, arguments.epochs, 16, early_stopping)
        finished = [trial for trial in result["trials"] if trial["status"] == "finished"]
        (winner,) = result["variants"]
        scores = f"{100 * finished[0]['mean_iou']:.2f} | {100 * winner['mean_iou']:.2f}"
        print(
            f"| {early_stopping} | {seconds:.0f} s | {len(finished)} | {scores} | {winner['name']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
