"""A training step of ResNet-18 with DAG(8) against one with ENN, and what a CRF adds to it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import Row, at_most, milliseconds

from scenelab.models.nn.config import ModelConfig, PotentialsConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.data.datasets import Images, Shard
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.train.augmentation.examples import Example
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.trainer import Trainer, TrainingJob

CLASSES, BATCH, SIDE = 11, 4, 256
REPEATS = 51  # the difference is smaller than the spread of single steps
ON_CELLS = PotentialsConfig(cell=4, bilateral_dilation=3, noise=1.5)
SHAPES = {"on cells": ON_CELLS, "on pixels": PotentialsConfig()}


def trainer_of(
    recipe: SettledRecipe,
    device: str,
    network: LabelingNetwork | None = None,
    store: FeatureStore | None = None,
) -> Trainer:
    """Returns a trainer for steps on given examples. Nothing is read or saved."""
    classes = list(map(str, range(CLASSES)))
    unread = Images(Path("unused"), [Shard(file="unused", images=1, height=SIDE, width=SIDE)])
    data = TrainingData(classes, unread, None, store)
    network = network or initial_network(recipe, classes)
    job = TrainingJob(recipe, data, [1.0] * CLASSES, network, Checkpoints(Path("unused")))
    return Trainer(job, torch.device(device))


def noise(batch: int, side: int) -> list[Example]:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(batch, 1, side, side, 3), dtype=np.uint8)
    labels = rng.integers(CLASSES, size=(batch, 1, side, side), dtype=np.int16)
    return list(map(Example, images, labels))


def training_step(device: str = "cpu", batch: int = BATCH, **model: object) -> Callable[[], object]:
    """Returns a function that makes one update from a fixed batch of noise."""
    trainer = trainer_of(SettledRecipe(model=ModelConfig(pretrained=False, **model)), device)
    return partial(trainer.train_step, noise(batch, SIDE), 1e-4)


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
