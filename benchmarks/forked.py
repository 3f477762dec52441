"""Runs scenelab's commands in processes forked from a warm one, which saves seconds of imports each."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PRELOADED = [
    "scenelab.jobs.cli",
    "scenelab.jobs.retrain.once",
    "scenelab.jobs.tidy.collect",
    "scenelab.jobs.tidy.verify",
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
    "torch._dynamo",
]


class Ended(NamedTuple):
    status: int
    """Negative for a signal."""
    out: str
    err: str


def start_warm_process(*modules: str) -> None:
    """Before anything else, as it keeps the environment of this moment. It also imports the `modules`."""
    from scenelab.pipeline.tracking.connection import apply_settings

    for name in ("MLFLOW_TRACKING_URI", "SCENELAB_WORKSPACE", "SCENELAB_NOTIFY"):
        os.environ.pop(name, None)
    apply_settings()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload([*PRELOADED, *modules])


def scenelab(folder: Path, output: Path, *words: object, prepare: Callable[[], None] | None = None) -> Ended:
    """In `folder`, with its streams in files in `output`. The process calls `prepare` first."""
    process = multiprocessing.Process(target=_run, args=(folder, output, list(map(str, words)), prepare))
    process.start()
    process.join()
    return Ended(process.exitcode, *((output / name).read_text() for name in ("out", "err")))


def _run(folder: Path, output: Path, words: list[str], prepare: Callable[[], None] | None) -> None:
    import atexit

    from scenelab.jobs.cli import main

    os.chdir(folder)
    for stream, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(output / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
    sys.argv = ["scenelab", *words]
    if prepare:
        prepare()
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip
