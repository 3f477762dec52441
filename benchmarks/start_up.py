"""How soon small jobs answer from the shell, beside the same commands forced onto Ray.

Usage: start_up.py SOURCE, with CamVid's folder for the figures in docs/results.md. It needs a quiet machine.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing import Row, medians, print_table

SCENELAB = str(Path(sys.executable).with_name("scenelab"))
REPEATS, MOST_SECONDS = 3, 15


def seconds_until(line: str | None, *arguments: str) -> float:
    """Until it prints a line that starts so, and is then stopped. Without `line`, until it ends."""
    started = time.perf_counter()
    with subprocess.Popen(
        [SCENELAB, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        said = []
        for text in process.stderr or ():
            said.append(text)
            if line and text.startswith(line):
                taken = time.perf_counter() - started
                process.terminate()
                process.communicate()
                return taken
    if line or process.returncode:
        raise RuntimeError("".join(said))
    return time.perf_counter() - started


def timed(command: str, source: str, engine: str) -> float:
    """In a new workspace, so nothing is reused, and `train` has to create MLflow's database."""
    with tempfile.TemporaryDirectory() as workspace:
        options, ingest = ["--workspace", workspace], ["ingest", source, "--name", "data"]
        if command == "train":
            seconds_until(None, *ingest, *options)
            train = ["train", "--data", "data", "--name", "run"]
            return seconds_until("Training  epoch 1/", *train, *options, "--engine", engine)
        words = ingest if command == "ingest" else ["check", source]
        return seconds_until(None, *words, *options, "--engine", engine)


def rows(source: str) -> Iterator[Row]:
    timed("train", source, "auto")  # downloads the weights and compiles the kernels, which happens only once
    for command, what in (("check", "`check`"), ("ingest", "`ingest`"), ("train", "`train`'s first step")):
        ours, ray = medians([partial(timed, command, source, engine) for engine in ("auto", "ray")], REPEATS)
        target = f"≤ {MOST_SECONDS} s" + " **missed**" * (ours > MOST_SECONDS)
        yield Row(what, f"{ours:.1f} s", f"on Ray, {ray:.1f} s", f"{ours / ray:.2f}×", target)


if __name__ == "__main__":
    print_table(rows(sys.argv[1]))
