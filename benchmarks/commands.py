"""The table of `make bench`: every command, at two sizes, beside its floor. It needs a quiet Linux machine.

A command runs from the shell, and through `scenelab.api` in a process that has done its imports. Its floor,
from bare.py, runs in such a process too. For the shell, the floor's imports are added to it.
"""

import argparse
import atexit
import gc
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import bare
import numpy as np
import urllib3
from command_inputs import PREPARED, prepare, train_models
from forked import start_warm_process
from peak_memory import PeakMemory
from PIL import Image

from scenelab import api
from scenelab.pipeline.compute.this_computer import thread_policy, usable_threads
from scenelab.pipeline.fetch.sources import open_source
from scenelab.pipeline.formats.layouts import recognise
from scenelab.pipeline.storage.workspace import Workspace

SCENELAB = Path(sys.executable).with_name("scenelab")
LOG = "output.log"
MOST_SECONDS = 300  # for one measurement
QUICK, RESNET, TINY = "../models/quick", "../models/resnet", "../models/tiny"
# What the floors import.
DECODERS = "PIL.Image, scipy.io"
TORCH = "torch, numba, PIL.Image"
TIMM = f"{TORCH}, timm"
MLFLOW = "mlflow, mlflow.store.model_registry.sqlalchemy_store"
# A floor that several rows share is measured once.
NOTHING = partial(int)
DECODING = partial(bare.decode_and_count, "many")
LABELLING = partial(bare.label, RESNET, "photos")
ONE_RUN = partial(bare.train_and_score, TINY, "few")
MOVING = partial(bare.move_alias, "m")

Work = Callable[[], object]


class Row(NamedTuple):
    inputs: str
    """A row that names no small and large one, such as "4, 40 runs", runs once."""
    shell: str | None
    api: Work | None
    """It may return the seconds that count."""
    floor: Work
    libraries: str = "json"

    def has_two_sizes(self) -> bool:
        return ", " in self.inputs


def label_with_onnx() -> float:
    """One session uses all cores. The export does not count."""
    import onnxruntime

    if not Path("../resnet.onnx").exists():
        api.export(RESNET, "../resnet.onnx", data="fewest")
    started = time.perf_counter()
    session = onnxruntime.InferenceSession("../resnet.onnx")
    for photo in Path("photos").iterdir():
        (labels,) = session.run(["labels"], {"image": np.asarray(Image.open(photo))[None]})
        Image.fromarray(labels[0].astype(np.uint8)).save(f"out/{photo.stem}.png")
    return time.perf_counter() - started


def label_over_http(engine: str = "local") -> float:
    """Starts a server, and keeps two requests for each core under way. Its end does not count."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = time.perf_counter()
    with (
        api.serve(RESNET, port=port, engine=engine) as server,
        ThreadPoolExecutor(2 * usable_threads()) as clients,
    ):
        connections = urllib3.PoolManager(maxsize=2 * usable_threads())

        def post(photo: Path) -> None:
            form = {"image": (photo.name, photo.read_bytes())}
            answer = connections.request("POST", f"{server.url}/labels", fields=form)
            if answer.status != 200:
                raise RuntimeError(answer.data)

        list(clients.map(post, Path("photos").iterdir()))
        return time.perf_counter() - started


# fmt: off
ROWS = {
    "help": Row("", "--help", None, NOTHING, "typer"),
    "recipe": Row("", "recipe quick", partial(api.load_recipe, "quick"), NOTHING, "typer, yaml"),
    "doctor": Row("", "doctor --recipe quick", partial(api.doctor, recipe="quick"), NOTHING, TORCH),
    "check": Row("250, 2,500 images", "check many", partial(api.check, "many"), DECODING, DECODERS),
    "ingest": Row(
        "250, 2,500 images", "ingest many --name new", partial(api.ingest, "many", "new"), DECODING, DECODERS
    ),
    "stats": Row(
        "250, 2,500 images", "stats many", partial(api.stats, "many"),
        partial(bare.add_counts, "many"), "pyarrow.parquet, matplotlib.figure",
    ),
    "audit": Row(
        "6, 60 images, `quick`", "audit fewest --recipe quick.yaml",
        partial(api.audit, "fewest", recipe="quick.yaml"), partial(bare.audit, QUICK, "fewest"), TORCH,
    ),
    "train": Row(
        "4, 40 images, `quick`", "train --data fewest --name new --recipe quick.yaml",
        partial(api.train, "fewest", "new", recipe="quick.yaml"), partial(bare.train, QUICK, "fewest"), TORCH,
    ),
    "evaluate": Row(
        "30, 300 images, `resnet18`", f"evaluate {RESNET} --data many",
        partial(api.evaluate, RESNET, "many"), partial(bare.score, RESNET, "many"), TIMM,
    ),
    "threshold": Row(
        "30, 300 images", "threshold a --data objects --miss-at-most 50%",
        partial(api.threshold, "a", data="objects", miss_at_most=0.5),
        partial(bare.score, TINY, "many"), TORCH,
    ),
    "predict": Row(
        "1, 10 photos of 480×360, `quick`", f"predict {QUICK} frames --out out",
        partial(api.predict, QUICK, "frames", "out"), partial(bare.label, QUICK, "frames"), TORCH,
    ),
    "predict-large": Row(
        "2.4, 24 megapixels, `resnet18`", f"predict {RESNET} large.jpg --out out", None,
        partial(bare.label_in_tiles, RESNET, "large.jpg"), TIMM,
    ),
    "export": Row(
        "`resnet18`", f"export {RESNET} --out ../resnet.onnx --data fewest", None,
        partial(bare.export, RESNET), TIMM,
    ),
    "onnx": Row("20, 200 photos, `resnet18`", None, label_with_onnx, LABELLING),
    "serve": Row("20, 200 photos, `resnet18`", None, label_over_http, LABELLING),
    "run": Row(
        "20, 200 images", "run --data few --name new --recipe tiny.yaml",
        partial(api.run, "few", "new", recipe="tiny.yaml"), ONE_RUN, TORCH,
    ),
    "distill": Row(
        "20, 200 images", "distill a --data few --name new --recipe tiny.yaml",
        partial(api.distill, "a", "few", "new", recipe="tiny.yaml"),
        partial(bare.distill, TINY, "few"), TORCH,
    ),
    "ablate": Row(
        "20, 200 images", "ablate study.yaml --data few", partial(api.ablate, "study.yaml", "few"),
        partial(bare.train_and_score, TINY, "few", runs=2), TORCH,
    ),
    "retrain": Row(
        "20, 200 images",
        "retrain --data few --model new --recipe tiny.yaml --dataset-yaml held-out.yaml --quiet-minutes 0",
        partial(api.retrain, "few", "new", recipe="tiny.yaml", dataset_yaml="held-out.yaml", quiet_minutes=0),
        ONE_RUN, TORCH,
    ),
    "compare": Row(
        "8, 80 images", "compare a b", partial(api.compare, ["a", "b"]),
        partial(bare.read_documents, "workspace/evaluations/*/*/*.json"), "matplotlib.figure",
    ),
    "potentials-show": Row(
        "`quick`", f"potentials show {QUICK}", partial(api.show_potentials, QUICK),
        partial(bare.draw, QUICK), f"{TORCH}, matplotlib.figure",
    ),
    "potentials-fit": Row(
        "50 steps", "potentials fit gaussian --steps 50", partial(api.fit_potential, "gaussian", steps=50),
        partial(bare.fit, 50), TORCH,
    ),
    "promote": Row("2, 20 decisions", "promote a --model m", partial(api.promote, "a", "m"), MOVING, MLFLOW),
    "rollback": Row("2, 20 decisions", "rollback m", partial(api.rollback, "m"), MOVING, MLFLOW),
    "restore": Row("2, 20 decisions", "restore m", partial(api.restore, "m"), bare.list_versions, MLFLOW),
    "status": Row(
        "2, 20 decisions", "status m", partial(api.status, "m"),
        partial(bare.read_documents, "workspace/retraining/m/**/*.json"),
    ),
    "list": Row(
        "4, 40 runs", "list", api.inventory, partial(bare.read_documents, "workspace/runs/*/run.json")
    ),
    "du": Row("4, 40 runs", "du", api.du, partial(bare.add_sizes, "workspace")),
    "rm": Row("4, 40 runs", "rm copy-0", partial(api.rm, "copy-0"), bare.list_versions, MLFLOW),
    "gc": Row("4, 40 runs", "gc", api.gc, bare.list_versions, MLFLOW),
    "verify": Row("4, 40 runs", "verify", api.verify, partial(bare.checksum, "workspace")),
}
# Each of these starts a Ray.
RAY_ROWS = {
    "ingest-ray": Row("250, 2,500 images", "ingest many --name new --engine ray", None, DECODING, DECODERS),
    "run-ray": Row(
        "20, 200 images", "run --data few --name new --recipe tiny.yaml --engine ray", None, ONE_RUN, TORCH
    ),
    "serve-ray": Row("20, 200 photos, `resnet18`", None, partial(label_over_http, "ray"), LABELLING),
}
# fmt: on
HEADER = """\
| row | inputs | shell, s | floor, s | ratio | API, s | floor, s | ratio | pace | growth | peak, GB |
|---|---|---:|---:|---:|---:|---:|---:|---:|---:|---:|"""


class Times(NamedTuple):
    ours: float
    floor: float


class Measured(NamedTuple):
    """A row at one size. An interface that the row does not use has None."""

    shell: Times | None
    api: Times | None
    gigabytes: float
    """Through the API, if the row uses it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="SIFT Flow's folder, or any source that holds it")
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS | RAY_ROWS)}")
    parser.add_argument("--full", action="store_true", help="add Ray, and the shell on every large input")
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for the next time")
    parser.add_argument("--small", action="store_true", help="leave the large inputs out")
    given = parser.parse_intermixed_args()
    if unknown := set(given.rows) - set(ROWS | RAY_ROWS):
        parser.error(f"no row is named {', '.join(unknown)}")

    os.environ |= thread_policy()
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_threads()))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start_warm_process("scenelab.api.results", "bare", "timm")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        root = (given.folder or Path(scratch)).resolve()
        folders = prepared(given.source, root, [1] if given.small else [1, 10])
        print(HEADER)
        for name in given.rows or (ROWS | RAY_ROWS if given.full else ROWS):
            row = (ROWS | RAY_ROWS)[name]
            # The shell only adds its start to the API's time, and the small input shows that.
            sizes = [row, row._replace(shell=None) if row.api and not given.full else row]
            try:
                shown = cells(list(map(measure, sizes[: 1 + row.has_two_sizes()], folders)))
            except (RuntimeError, OSError) as error:
                print(f"{name}: {error}", file=sys.stderr)
                failed.append(name)
                shown = ["failed"]
            print(f"| {' | '.join([f'`{name}`', row.inputs, *shown])} |", flush=True)
    sys.exit(f"These rows failed: {', '.join(failed)}" if failed else 0)


def prepared(source: str, root: Path, sizes: list[int]) -> list[Path]:
    """Returns the folder of each size. Those that are not yet filled are filled side by side."""

    def fill(folder: Path, work: Work) -> None:
        if not (folder / PREPARED).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            in_warm_process(folder, work)

    with open_source(Workspace.at(root / "downloads"), source, False) as opened, ThreadPoolExecutor() as pool:
        sift_flow = recognise(opened.folder, "siftflow")[1].resolve()
        works = {root / f"times-{times}": partial(prepare, sift_flow, times) for times in sizes}
        folders = list(works)
        works[root / "models"] = partial(train_models, sift_flow)
        list(pool.map(fill, works, works.values()))
    return folders


def measure(row: Row, folder: Path) -> Measured:
    floor = floor_seconds(row.floor, folder)
    shell = through_api = None
    if row.shell:
        taken, memory = in_shell(renewed(folder), SCENELAB, *row.shell.split())
        shell = Times(taken, import_seconds(row.libraries, folder.parent) + floor)
    if row.api:
        taken, memory = in_warm_process(renewed(folder), row.api)
        through_api = Times(taken, floor)
    return Measured(shell, through_api, memory / 1e9)


def cells(sizes: list[Measured]) -> list[str]:
    """The pace is the floor's time for the added input over ours, so fixed costs do not count in it."""
    shell, through_api = [size.shell for size in sizes], [size.api for size in sizes]
    pace = growth = ""
    if len(sizes) > 1:
        small, large = through_api if through_api[0] else shell
        growth = f"{large.ours / small.ours:.1f}"
        if large.ours - small.ours > 1:  # or it would be noise
            pace = f"{(large.floor - small.floor) / (large.ours - small.ours):.2f}"
    memory = ", ".join(f"{size.gigabytes:.2f}" for size in sizes)
    return [*beside_floor(shell), *beside_floor(through_api), pace, growth, memory]


def beside_floor(sizes: list[Times | None]) -> list[str]:
    sizes = list(filter(None, sizes))
    return [
        ", ".join(f"{size.ours:.2f}" for size in sizes),
        ", ".join(f"{size.floor:.2f}" for size in sizes),
        ", ".join(f"{size.ours / size.floor:.1f}" if size.floor >= 0.005 else "–" for size in sizes),
    ]


def renewed(folder: Path) -> Path:
    """Undoes what the last measurement left, so that nothing is resumed or reused."""
    for name in ("workspace", "out"):
        shutil.rmtree(folder / name, ignore_errors=True)
    shutil.copytree(folder / PREPARED, folder / "workspace")
    (folder / "out").mkdir()
    return folder


@cache
def floor_seconds(floor: Work, folder: Path) -> float:
    return in_warm_process(renewed(folder), floor)[0]


@cache
def import_seconds(libraries: str, folder: Path) -> float:
    """Without collecting garbage and without tidying up at the end, which are avoidable."""
    script = f"import gc, os; gc.disable(); import {libraries}; os._exit(0)"
    return in_shell(folder, sys.executable, "-c", script)[0]


def in_shell(folder: Path, *words: str | Path) -> tuple[float, int]:
    """Returns the command's seconds, and the peak bytes of all its processes."""
    with (folder / LOG).open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
        with watched(process) as memory:
            status = process.wait()
            taken = time.perf_counter() - started
    if status:
        raise RuntimeError((folder / LOG).read_text())
    return taken, memory.bytes


def in_warm_process(folder: Path, work: Work) -> tuple[float, int]:
    """Returns the work's seconds, and the peak bytes of all its processes."""
    results = multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=_time, args=(folder, work, results))
    process.start()
    with watched(process) as memory:
        process.join()
    if results.empty():
        raise RuntimeError((folder / LOG).read_text())
    return results.get(), memory.bytes


@contextmanager
def watched(process: subprocess.Popen | multiprocessing.Process) -> Iterator[PeakMemory]:
    """Samples the process's memory, and ends it if it hangs."""
    timer = threading.Timer(MOST_SECONDS, process.kill)
    timer.start()
    try:
        with PeakMemory(process.pid) as memory:
            yield memory
    finally:
        timer.cancel()


def _time(folder: Path, work: Work, results: Any) -> None:
    gc.freeze()  # or a collection would copy the pages that it shares with its parent
    os.chdir(folder)
    with open(LOG, "w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        started = time.perf_counter()
        result = work()
        results.put(result if isinstance(result, float) else time.perf_counter() - started)
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip


if __name__ == "__main__":
    main()
