"""`train`, `evaluate` and `ingest` on Ray after its start-up, each against its bare peer."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import bare
from sources import copies
from timing import Row, at_least, in_new_process, medians, rate_after
from turns import training_rates

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import evaluate
from scenelab.pipeline.ingest import ingest
from scenelab.pipeline.train import train
from scenelab.pipeline.workspace import Workspace

RECIPE = load_recipe("resnet18", ["model.pretrained=false", "train.epochs=4", "execution.engine=ray"])
TRAIN, TEST = 192, 200
REPEATS = 3
STAGES = ("train", "evaluate", "ingest")
WARMING_UP = 32  # images, by when every evaluating process has loaded the model


def evaluation(workspace: Workspace, dataset: Dataset) -> float:
    """Up to the last image. The report takes the same few seconds for any number of them."""
    ends: dict[int, float] = {}
    evaluate(
        workspace,
        "bench",
        dataset,
        on_image=lambda done, _: ends.update({done: time.perf_counter()}),
        engine="ray",
    )
    return rate_after(WARMING_UP, ends)


def ingestion(source: Path, small: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        ingest(Workspace.at(folder), small, "warm-up", engine="ray")
        started = time.perf_counter()
        return sum(ingest(Workspace.at(folder), source, "bench", engine="ray").splits.values()) / (
            time.perf_counter() - started
        )


def _compared(
    what: str, ours: Callable[[], float], name: str, peer: Callable[[], float], target: float
) -> Row:
    own, theirs = medians([partial(in_new_process, measure) for measure in (ours, peer)], REPEATS)
    return _row(what, own, name, theirs, target)


def _row(what: str, own: float, name: str, theirs: float, target: float) -> Row:
    return Row(
        f"`{what}`, images a second", f"{own:.4g}", f"{name}, {theirs:.4g}", *at_least(own / theirs, target)
    )


def rows(source: Path, stages: Sequence[str] = STAGES) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace, small = (
            Workspace.at(Path(scratch, "workspace")),
            copies(source, Path(scratch, "few"), TRAIN, TEST),
        )
        in_new_process(ingest, workspace, small, "few")
        dataset = Dataset.open(workspace, "few")
        if "train" in stages:
            own, theirs = training_rates(workspace, dataset, RECIPE)
            yield _row("train", own, "a bare loop", theirs, 0.95)
        if "evaluate" in stages:
            model = in_new_process(train, workspace, dataset, RECIPE, "bench").model
            ours, peer = partial(evaluation, workspace, dataset), partial(bare.forward_passes, model, dataset)
            yield _compared("evaluate", ours, "bare forward passes", peer, 0.9)
        if "ingest" in stages:
            ours, peer = partial(ingestion, source, small), partial(bare.decode_and_count, source)
            yield _compared("ingest", ours, "a pool that decodes and counts", peer, 0.8)
