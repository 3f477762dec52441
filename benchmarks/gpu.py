"""The tables of `make bench-gpu`: the Triton kernels against plain PyTorch, and the network of `default`.

Weights and images are random, so nothing is downloaded. `--cpu` rehearses a table at a tiny size.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import scan
import step
import torch
from timing import Row, at_least, at_most, milliseconds, print_table

from scenelab.jobs.recipes import load_recipe
from scenelab.models import dag_scan, gated_sweep
from scenelab.models.inference.predictor import Predictor
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.ops.scan.wavefront import wavefront_scan
from scenelab.models.ops.sweep import wavefront
from scenelab.pipeline.features.embed import compute_features
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.train.autoconfig.rules import FINE_TOKEN, GUIDED_HEAD_CROP


class Size(NamedTuple):
    device: str
    calls: int
    """Between two waits for the GPU."""
    repeats: int
    scans: list[tuple[int, ...]]
    sweeps: list[tuple[int, ...]]
    resnet_batch: int
    backbone: str
    head_batches: list[int]
    """Where a larger one first takes longer, the GPU is filled."""
    photo: tuple[int, int]


DEFAULTS_SWEEPS = [(48, 24, 24, 48), (48, 48, 48, 11)]
ON_A_GPU = Size("cuda", 5, 9, scan.SHAPES, DEFAULTS_SWEEPS, 16, "dinov2-base", [12, 48, 192], (360, 480))
ON_A_CPU = Size("cpu", 1, 1, [(1, 4, 6, 8)], [(1, 4, 6, 8)], 1, "dinov2-small", [2], (96, 120))

Work = Callable[[], object]


def times(size: Size, functions: list[Work]) -> list[float]:
    def finished(function: Work) -> None:
        for _ in range(size.calls):
            function()
        torch.get_device_module(size.device).synchronize()

    batches = [partial(finished, function) for function in functions]
    return [time / size.calls for time in milliseconds(batches, size.repeats)]


def captured(function: Work) -> Callable[[], None]:
    """As a CUDA graph, which costs the host one launch."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def against_wavefront(
    size: Size, name: str, shape: tuple[int, ...], kernel: Work, plain: Work
) -> Iterator[Row]:
    ours, eager, graph = times(size, [kernel, plain, captured(plain) if size.device == "cuda" else plain])
    what = f"`{name}` at {' × '.join(map(str, shape))}"
    yield Row(what, f"{ours:.2f} ms", f"the wavefront, {eager:.2f} ms", *at_least(eager / ours, 20))
    yield Row(what, f"{ours:.2f} ms", f"in a CUDA graph, {graph:.2f} ms", *at_least(graph / ours, 3))


def sweep_passes(shape: tuple[int, ...], device: str) -> tuple[Work, Work]:
    """A forward and backward pass of the kernel, and of the wavefront."""
    maps, upstream = torch.randn(2, *shape, device=device)
    gates = torch.rand(*shape[:3], 4, 4, device=device) + 0.1
    given = maps.clone().requires_grad_(), gates.clone().requires_grad_()
    return (
        lambda: torch.autograd.grad(gated_sweep(*given), given, upstream),
        lambda: (wavefront.sweep(maps, gates), wavefront.sweep_backward(upstream, maps, gates)),
    )


def kernel_rows(size: Size) -> Iterator[Row]:
    for shape in size.scans:
        passes = scan.passes([dag_scan, wavefront_scan], shape, size.device)
        yield from against_wavefront(size, "dag_scan", shape, *passes)
    for shape in size.sweeps:
        yield from against_wavefront(size, "gated_sweep", shape, *sweep_passes(shape, size.device))
    models = [{"context": "dag8"}, {"context": "enn"}, {"crf": "discrete"}]
    dag, enn, crf = times(size, [step.training_step(size.device, size.resnet_batch, **m) for m in models])
    yield Row(
        "a step of ResNet-18 + DAG(8)", f"{dag:.1f} ms", f"with ENN, {enn:.1f} ms", *at_most(dag / enn, 1.1)
    )
    yield Row("the same step with a CRF", f"{crf:.1f} ms", f"without, {dag:.1f} ms", f"{crf / dag:.2f}×")


def network_rows(size: Size) -> Iterator[Row]:
    changes = {"model.backbone": size.backbone, "model.pretrained": False}
    settled = {"model.token": FINE_TOKEN, "train.freeze": "encoder", "train.frozen_features": "stored"}
    recipe = load_recipe("default", changes=changes).provisional().changed(settled)
    network = LabelingNetwork(recipe.model, step.CLASSES).eval()
    store = FeatureStore.of(
        Path("unused"), network, recipe, torch.float16 if size is ON_A_GPU else torch.float32
    )
    photo = np.random.default_rng(0).integers(256, size=(*size.photo, 3), dtype=np.uint8)
    network.to(size.device)

    def label_in_float32() -> None:
        with patch("scenelab.models.nn.backbones.transformer.labelling_precision", nullcontext):
            label()

    label = partial(Predictor(network).label, photo)
    embed = partial(compute_features, network, store, photo[None])
    mixed, full, stored = times(size, [label, label_in_float32, embed])
    yield Row(
        "labelling a photo", f"{mixed:.1f} ms", f"in float32, {full:.1f} ms", *at_least(full / mixed, 1)
    )
    yield Row("computing its features", f"{stored:.1f} ms")

    maps = [each[0] for each in embed()]
    crf_phase = {"train.freeze": "network", "train.init_from": "unused", "train.optimizer": "adamw"}
    for name, phase in {"the head": {"model.crf": "none"}, "the CRF": crf_phase}.items():
        yield from step_rows(size, name, recipe.changed(phase), deepcopy(network), store, maps)


def step_rows(
    size: Size,
    name: str,
    recipe: SettledRecipe,
    network: LabelingNetwork,
    store: FeatureStore,
    maps: list[np.ndarray],
) -> Iterator[Row]:
    """Times steps with the features held on the device, and with their crops sent to it."""
    if recipe.model.crf == "none":
        network.drop_crf()
    trainer = step.trainer_of(recipe, size.device, network, store)
    on_device = [[[torch.tensor(each, device=size.device) for each in maps]]]
    crops = [each[None] for each in store.cropped(maps, 0, 0, GUIDED_HEAD_CROP, GUIDED_HEAD_CROP)]

    def update(examples: list, held: list | None) -> None:
        trainer.held_maps = held
        trainer.train_step(examples, 1e-4)

    for batch in size.head_batches:
        noise = step.noise(batch, GUIDED_HEAD_CROP)
        examples = [each._replace(features=crops, place=np.zeros(4, int)) for each in noise]
        held, sent = times(size, [partial(update, examples, on_device), partial(update, examples, None)])
        what = f"a step of {name} on {batch} crops"
        yield Row(
            what, f"{held:.1f} ms", f"with features from the host, {sent:.1f} ms", *at_least(sent / held, 1)
        )


TABLES = {"kernels": kernel_rows, "network": network_rows}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--cpu", action="store_true")
    given = parser.parse_args()
    warnings.filterwarnings("error", "The GPU kernel")  # or the plain version would be timed in its place
    print("A rehearsal on a CPU" if given.cpu else torch.cuda.get_device_name())
    print_table(TABLES[given.table](ON_A_CPU if given.cpu else ON_A_GPU))
