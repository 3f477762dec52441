"""A training step of ResNet-18 with DAG(8) against one with ENN, and what a CRF adds to it."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from timing import Row, at_most, milliseconds

from scenelab.models.nn.config import ModelConfig, PotentialsConfig
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.train.augmentation.batches import Example
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.learner import Learner

CLASSES, BATCH, SIDE = 11, 4, 256
REPEATS = 51  # the difference is smaller than the spread of single steps
ON_CELLS = PotentialsConfig(cell=4, bilateral_dilation=3, noise=1.5)
SHAPES = {"on cells": ON_CELLS, "on pixels": PotentialsConfig()}


def training_step(device: str = "cpu", batch: int = BATCH, **model: object) -> Callable[[], object]:
    recipe, rng = Recipe(model=ModelConfig(pretrained=False, **model)), np.random.default_rng(0)
    network = initial_network(recipe, list(map(str, range(CLASSES))))
    learner = Learner(network, recipe, [1.0] * CLASSES, torch.device(device))
    images = rng.integers(256, size=(batch, 1, SIDE, SIDE, 3), dtype=np.uint8)
    labels = rng.integers(CLASSES, size=(batch, 1, SIDE, SIDE), dtype=np.int16)
    return lambda: learner.step(list(map(Example, images, labels)), 1e-4)


def rows() -> Iterator[Row]:
    steps = [training_step(context="dag8"), training_step(context="enn")]
    steps += [training_step(crf="discrete", potentials=shape) for shape in SHAPES.values()]
    dag, enn, *crfs = milliseconds(steps, REPEATS)
    yield Row(
        "a step of ResNet-18 + DAG(8)", f"{dag:.0f} ms", f"with ENN, {enn:.0f} ms", *at_most(dag / enn, 1.05)
    )
    for name, crf in zip(SHAPES, crfs, strict=True):
        yield Row(
            f"the same step with a CRF {name}",
            f"{crf:.0f} ms",
            f"without, {dag:.0f} ms",
            *at_most(crf / dag, 1.4),
        )
