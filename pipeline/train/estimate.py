"""Estimates how long a run on stored features will take, by timing a little of each kind of its work.

Other runs get none, as it would delay their first steps, after which the progress line gives the time left.
"""

import logging
import math
from collections.abc import Callable
from copy import deepcopy
from time import monotonic

import numpy as np
import torch

from scenelab.models.images.labels import scaled_size
from scenelab.models.inference.predictor import Predictor
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.waiting import duration, waiting
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.data.datasets import Images, LabelledImage, evenly_spaced
from scenelab.pipeline.features.embed import compute_features
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.phases import Phase
from scenelab.pipeline.train.trainer import Trainer, TrainingJob

log = logging.getLogger(__name__)

SAMPLED_IMAGES = 16
TIMED_STEPS = 3
TIMED_SIDE = 640  # of a larger view only a part is timed, as it would pass in tiles
MIN_PIXELS = 1e8  # a training on fewer is over before an estimate helps


def log_estimate(
    network: LabelingNetwork, recipe: SettledRecipe, data: TrainingData, phases: list[Phase], evaluated: int
) -> None:
    """Logs the time that this computer's CPUs will take, with `evaluated` images labelled at the end."""
    sides = scaled_size(data.train.largest, recipe.data.scale)
    crop_pixels = math.prod(min(side, recipe.data.crop or side) for side in sides)
    if data.features is None or recipe.train.all_epochs() * len(data.train) * crop_pixels < MIN_PIXELS:
        return
    with waiting("Timing a few steps"):
        estimate = Rehearsal(network, recipe, data).estimate(phases, evaluated)
    parts = [f"{work} {duration(seconds)}" for work, seconds in estimate.items() if seconds]
    details = f" ({', '.join(parts)})" if len(parts) > 1 else ""
    log.info("Estimated time: %s%s", duration(sum(estimate.values())), details)


class Rehearsal:
    """Times the work on an image of the median size. It changes neither the network nor any random state."""

    def __init__(self, network: LabelingNetwork, recipe: SettledRecipe, data: TrainingData) -> None:
        assert data.features is not None
        self.network = deepcopy(network).eval()
        self.recipe = recipe
        self.data = data
        self.store = data.features

        samples = sorted(_sample(data.train), key=lambda sample: sample.labels.size)
        median = samples[len(samples) // 2]
        max_side = round(TIMED_SIDE * (recipe.data.fineness or 1))
        height, width = (min(side, max_side) for side in scaled_size(median.labels.shape, recipe.data.scale))
        self.image = np.array(median.picture.resized((height, width)))
        self.image_pixels = height * width
        self.mean_pixels = float(np.mean([sample.labels.size for sample in samples])) * recipe.data.scale**2
        self.is_one_pass = self.store.is_one_pass(median.picture, recipe.data.scale)

    def estimate(self, phases: list[Phase], evaluated: int) -> dict[str, float]:
        """Returns the seconds that are left of each kind of work."""
        training = clock = 0.0
        for phase in phases:
            config = phase.recipe.train
            clock += phase.saved_epochs[-1].elapsed_seconds if phase.saved_epochs else 0
            if phase.is_finished():
                continue
            is_stored = config.frozen_features == "stored"
            validation = self._labelling_seconds(len(self.data.validation or ()), from_features=is_stored)
            epochs = config.epochs - len(phase.saved_epochs)
            seconds = epochs * math.ceil(len(self.data.train) / config.batch_size) * self._step_seconds(phase)
            seconds += (epochs - 1) // config.validate_every * validation
            if config.max_minutes:
                seconds = min(seconds, max(0, 60 * config.max_minutes - clock))
            clock += seconds
            training += seconds + validation  # the last validation lies outside a time budget
        needs_features = any(
            p.recipe.train.frozen_features == "stored" for p in phases if not p.is_finished()
        )
        return {
            "storing features": self._storing_seconds() if needs_features else 0,
            "training": training,
            "evaluation": self._labelling_seconds(evaluated, from_features=False),
        }

    def _storing_seconds(self) -> float:
        pixels = 0.0
        for images, views in self.data.views(self.recipe.data):
            photos = [sample.picture for sample in _sample(images)]
            for photo in photos:
                area = sum(view.scale**2 for view in self.store.missing_views(photo, views))
                pixels += area * photo.width * photo.height * len(images) / len(photos)
        if not pixels:
            return 0
        rgb = self.image[None, ..., :3]
        # Mixed precision is slow in its first round.
        return pixels * self._seconds_per_pixel(lambda net: compute_features(net, self.store, rgb), rounds=2)

    def _labelling_seconds(self, images: int, from_features: bool) -> float:
        if not images:
            return 0
        frozen = None
        if from_features and self.is_one_pass:
            maps = compute_features(self.network, self.store, self.image[None, ..., :3])
            frozen = self.store.as_frozen_maps([torch.from_numpy(each) for each in maps])
        Predictor(self.network).label(self.image[:64, :64])  # loads the kernels
        per_pixel = self._seconds_per_pixel(lambda net: Predictor(net).label(self.image, frozen))
        return images * self.mean_pixels * per_pixel

    def _step_seconds(self, phase: Phase) -> float:
        recipe = phase.recipe
        threads = this_computer.usable_threads()
        augmenter = Augmenter(self.data.train, recipe.data, seed=0)
        started = monotonic()
        draws = range(min(recipe.train.batch_size, len(self.data.train)))
        examples = [augmenter.examples([draw])[0] for draw in draws]
        loading = (monotonic() - started) / threads
        if recipe.train.frozen_features == "stored":
            loading /= 2  # decoded images are kept
            examples = [
                example._replace(features=compute_features(self.network, self.store, example.images[..., :3]))
                for example in examples
            ]

        class_weights = [1.0] * len(self.data.classes)
        job = TrainingJob(recipe, self.data, class_weights, phase.part_of(self.network), phase.checkpoints)
        trainer = Trainer(job, torch.device("cpu"))
        with this_computer.forked_rng(), this_computer.torch_threads(threads), this_computer.memory_reused():
            return loading + min(
                _seconds(lambda: trainer.train_step(examples, 0)) for _ in range(TIMED_STEPS)
            )

    def _seconds_per_pixel(self, work: Callable[[LabelingNetwork], object], rounds: int = 1) -> float:
        """Times work on the median image with every thread at it, as in the stage itself."""
        threads = this_computer.usable_threads()
        times = LocalExecutor(Resources(device="cpu")).map_with_model(
            self, lambda rehearsal, _: _seconds(lambda: work(rehearsal.network)), range(rounds * threads)
        )
        return min(times) / threads / self.image_pixels


def _seconds(work: Callable[[], object]) -> float:
    started = monotonic()
    work()
    return monotonic() - started


def _sample(images: Images) -> list[LabelledImage]:
    return [images[index] for index in evenly_spaced(len(images), SAMPLED_IMAGES)]
