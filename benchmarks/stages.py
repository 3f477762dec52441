"""`train`, `evaluate` and `ingest` in one process and on Ray, after start-up, each against its bare peer."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import bare
from sources import copies, ingested
from timing import ProgressClock, Row, at_least, in_new_process, medians, rate_after
from turns import training_rates

from scenelab import api
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.storage.workspace import Workspace

RECIPE = api.load_recipe("resnet18", {"model.pretrained": False, "train.epochs": 4})
TRAIN, TEST = 192, 200
REPEATS = 3
TARGETS: dict[str, dict[Engine, float]] = {
    "train": {"local": 0.95, "ray": 0.9},
    "evaluate": {"local": 0.95, "ray": 0.9},
    "ingest": {"local": 0.6, "ray": 0.6},
}
STAGES = tuple(TARGETS)
WARMING_UP = 32  # images, by when every evaluating process has loaded the model


def evaluation(workspace: Workspace, engine: Engine) -> float:
    """Returns the images a second, up to the last image. The report takes the same time for any number."""
    clock = ProgressClock()
    api.evaluate("bench", "few", engine=engine, workspace=workspace, progress=clock)
    return rate_after(WARMING_UP, clock.times["Evaluating"])


def ingestion(source: Path, small: Path, engine: Engine) -> float:
    with tempfile.TemporaryDirectory() as folder:
        ingest = partial(api.ingest, engine=engine, workspace=folder, progress=False)
        ingest(small, "warm-up")
        started = time.perf_counter()
        images = sum(ingest(source, "bench").splits.values())
        return images / (time.perf_counter() - started)


def brief_training(workspace: Workspace) -> str:
    recipe = RECIPE.changed({"train.max_minutes": 0.05})
    return api.train("few", "bench", recipe=recipe, workspace=workspace, progress=False).model


def _row(stage: str, engine: Engine, ours: float, peer: str, theirs: float) -> Row:
    what = f"`{stage}` {'on Ray' if engine == 'ray' else 'in one process'}, images a second"
    return Row(what, f"{ours:.4g}", f"{peer}, {theirs:.4g}", *at_least(ours / theirs, TARGETS[stage][engine]))


def rows(source: Path, stage: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace.at(Path(scratch, "workspace"))
        small = copies(source, Path(scratch, "few"), TRAIN, TEST)
        dataset = ingested(workspace, small, "few")
        engines = list(TARGETS[stage])
        if stage == "train":
            for engine in engines:
                ours, theirs = training_rates(
                    workspace, dataset, RECIPE.changed({"execution.engine": engine})
                )
                yield _row(stage, engine, ours, "a bare loop", theirs)
            return
        if stage == "evaluate":
            measures = [partial(evaluation, workspace, engine) for engine in engines]
            name = "bare forward passes"
            peer = partial(bare.forward_passes, in_new_process(brief_training, workspace), dataset)
        else:
            measures = [partial(ingestion, source, small, engine) for engine in engines]
            name = "a pool that decodes and counts"
            peer = partial(bare.decode_and_count, source)
        theirs, *rates = medians([partial(in_new_process, measure) for measure in (peer, *measures)], REPEATS)
        for engine, ours in zip(engines, rates, strict=True):
            yield _row(stage, engine, ours, name, theirs)
