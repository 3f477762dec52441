"""`train`, `evaluate` and `ingest` in one process and on Ray, after start-up, each against its bare peer."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import bare
from sources import copies
from timing import Row, at_least, in_new_process, medians, rate_after
from turns import training_rates

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.stage import train

RECIPE = load_recipe("resnet18", ["model.pretrained=false", "train.epochs=4"])
TRAIN, TEST = 192, 200
REPEATS = 3
TARGETS: dict[str, dict[Engine, float]] = {
    "train": {"local": 0.95, "ray": 0.9},
    "evaluate": {"local": 0.95, "ray": 0.9},
    "ingest": {"local": 0.6, "ray": 0.6},
}
STAGES = tuple(TARGETS)
WARMING_UP = 32  # images, by when every evaluating process has loaded the model


def evaluation(workspace: Workspace, dataset: Dataset, engine: Engine) -> float:
    """Up to the last image. The report takes the same few seconds for any number of them."""
    ends: dict[int, float] = {}
    evaluate(
        Context(workspace, Resources(engine=engine)),
        "bench",
        dataset,
        EvaluateOptions(on_image=lambda done, _: ends.update({done: time.perf_counter()})),
    )
    return rate_after(WARMING_UP, ends)


def ingestion(source: Path, small: Path, engine: Engine) -> float:
    with tempfile.TemporaryDirectory() as folder:
        ingest(Context(Workspace.at(folder), Resources(engine=engine)), small, "warm-up")
        started = time.perf_counter()
        return sum(
            ingest(Context(Workspace.at(folder), Resources(engine=engine)), source, "bench").splits.values()
        ) / (time.perf_counter() - started)


def _row(stage: str, engine: Engine, own: float, name: str, theirs: float) -> Row:
    what = f"`{stage}` {'on Ray' if engine == 'ray' else 'in one process'}, images a second"
    return Row(what, f"{own:.4g}", f"{name}, {theirs:.4g}", *at_least(own / theirs, TARGETS[stage][engine]))


def rows(source: Path, stage: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace, small = (
            Workspace.at(Path(scratch, "workspace")),
            copies(source, Path(scratch, "few"), TRAIN, TEST),
        )
        in_new_process(ingest, workspace, small, "few")
        dataset, engines = Dataset.open(workspace, "few"), list(TARGETS[stage])
        if stage == "train":
            for engine in engines:
                own, theirs = training_rates(workspace, dataset, RECIPE.changed({"execution.engine": engine}))
                yield _row(stage, engine, own, "a bare loop", theirs)
            return
        if stage == "evaluate":
            brief = RECIPE.changed({"train.max_minutes": 0.05})
            model = in_new_process(train, workspace, dataset, brief, "bench").model
            ours = [partial(evaluation, workspace, dataset, engine) for engine in engines]
            name, peer = "bare forward passes", partial(bare.forward_passes, model, dataset)
        else:
            ours = [partial(ingestion, source, small, engine) for engine in engines]
            name, peer = "a pool that decodes and counts", partial(bare.decode_and_count, source)
        theirs, *rates = medians([partial(in_new_process, measure) for measure in (peer, *ours)], REPEATS)
        for engine, own in zip(engines, rates, strict=True):
            yield _row(stage, engine, own, name, theirs)
