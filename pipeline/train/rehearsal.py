"""Times a little of each kind of work on this computer's CPUs, to say how long all of it will take."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import monotonic

import numpy as np
import torch

from scenelab.models.images.labels import scaled_size
from scenelab.models.inference.predictor import label_image
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.compute.this_computer import own_random_state
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.features.cache import FeatureStore, cut_of, feature_store
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.tracking.history import Epoch, Stage, is_finished
from scenelab.pipeline.train.augmentation.batches import Augmenter, Example, ExampleWithFeatures
from scenelab.pipeline.train.learner import Learner
from scenelab.pipeline.train.loop import TrainingData
from scenelab.pipeline.train.phases import Phase, phases_left

CPU = torch.device("cpu")
SAMPLED_IMAGES, TIMED_STEPS = 16, 3
TIMED_SIDE = 640  # of a larger view only a part is timed, as it would pass in tiles
LEAST_PIXELS = 1e8  # a training on fewer is over before an estimate helps


def is_worth_rehearsing(recipe: Recipe, data: TrainingData) -> bool:
    """Without stored features it would delay the first step, and the first steps then give an estimate."""
    if recipe.train.frozen_features != "stored":
        return False
    sides = scaled_size(data.train.largest, recipe.data.scale)
    pixels = math.prod(min(side, recipe.data.crop or side) for side in sides)
    return recipe.train.all_epochs() * len(data.train) * pixels >= LEAST_PIXELS


@dataclass(frozen=True)
class Rehearsal:
    """It changes no random state. Recipes have no `auto` keys."""

    network: LabelingNetwork
    """A copy, in evaluation mode."""
    dataset: Dataset
    data: TrainingData

    def forecast(self, recipe: Recipe, done: Mapping[Stage, list[Epoch]], evaluated: int) -> dict[str, float]:
        """Seconds by kind of work, after each phase's `done` epochs, with `evaluated` images at the end."""
        validated, training, clock = len(self.data.validation or ()), 0.0, 0.0
        labelling = self._labelling_seconds(recipe, None) if evaluated or validated else 0
        for phase in phases_left(recipe, done):
            config, history = phase.recipe.train, done.get(phase.stage, [])
            clock += history[-1].elapsed_seconds if history else 0
            if is_finished(history, config.epochs):
                continue
            is_stored = validated and config.frozen_features == "stored"
            validation = validated * (self._labelling_seconds(recipe, phase.cut) if is_stored else labelling)
            epochs = config.epochs - len(history)
            left = epochs * math.ceil(len(self.data.train) / config.batch_size) * self._step_seconds(phase)
            left += (epochs - 1) // config.validate_every * validation
            if config.max_minutes:
                left = min(left, max(0, 60 * config.max_minutes - clock))
            clock, training = clock + left, training + left + validation
        storing = self.storing_seconds(recipe, done)
        return {"storing features": storing, "training": training, "evaluation": evaluated * labelling}

    def storing_seconds(self, recipe: Recipe, done: Mapping[Stage, list[Epoch]] | None = None) -> float:
        """For the features that the unfinished phases lack."""
        seconds, earlier, done = 0.0, set[str](), done or {}
        for phase in phases_left(recipe, done) if recipe.train.frozen_features == "stored" else ():
            if not is_finished(done.get(phase.stage, []), phase.recipe.train.epochs):
                store = feature_store(self.dataset, self.network, phase.cut, on_gpus=False)
                seconds += self._storing_seconds(recipe, store) if set(store.groups) - earlier else 0
                earlier |= set(store.groups)
        return seconds

    def _storing_seconds(self, recipe: Recipe, store: FeatureStore) -> float:
        pixels = 0.0
        for images, views in self.data.views(recipe.data):
            photos = [sample.picture for sample in _evenly_spaced(images)]
            areas = (p.width * p.height * view.scale**2 for p in photos for view in store.lacking(p, views))
            pixels += sum(areas) * len(images) / len(photos)
        if not pixels:
            return 0
        image = self._timed_part(recipe)
        seconds = self._seconds_each(lambda own: _frozen(own, image, store.blocks, store.dtype), rounds=2)
        return seconds * pixels / image[..., 0].size

    @cached_property
    def _sample(self) -> list[LabelledImage]:
        return _evenly_spaced(self.data.train)

    @cached_property
    def _median(self) -> LabelledImage:
        return sorted(self._sample, key=lambda sample: sample.labels.size)[len(self._sample) // 2]

    def _timed_part(self, recipe: Recipe) -> np.ndarray:
        most = round(TIMED_SIDE * (recipe.data.fineness or 1))
        height, width = (
            min(side, most) for side in scaled_size(self._median.labels.shape, recipe.data.scale)
        )
        return np.array(self._median.picture.resized((height, width)))

    def _labelling_seconds(self, recipe: Recipe, cut: Recipe | None) -> float:
        """For an image of the mean size: from its photo, or from its stored features of this `cut`."""
        image, frozen = self._timed_part(recipe), None
        store = feature_store(self.dataset, self.network, cut, on_gpus=False) if cut else None
        if store and store.is_one_pass(self._median.picture, recipe.data.scale):
            frozen = _frozen(self.network, image, store.blocks, store.dtype)
        label_image(self.network, image[:64, :64], 1)  # loads the kernels
        seconds = self._seconds_each(lambda own: label_image(own, image, 1, frozen=frozen))
        area = np.mean([sample.labels.size for sample in self._sample]) * recipe.data.scale**2
        return float(seconds * area / image[..., 0].size)

    def _step_seconds(self, phase: Phase) -> float:
        recipe = phase.recipe
        learner = Learner(phase.part_of(self.network), recipe, [1] * len(self.data.classes), CPU)
        size = min(recipe.train.batch_size, len(self.data.train))
        augmenter, started = Augmenter(self.data.train, recipe.data, 0, 0), monotonic()
        batch: list[Example] = [augmenter.onwards(number) for number in range(size)]
        loading = (monotonic() - started) / this_computer.usable_threads()
        if recipe.train.frozen_features == "stored":
            batch = [self._with_features(example, recipe) for example in batch]
            loading /= 2  # decoded images are kept
        times = []
        with (
            own_random_state(),
            this_computer.torch_threads(this_computer.usable_threads()),
            this_computer.memory_reused(),
        ):
            for _ in range(TIMED_STEPS):
                started = monotonic()
                learner.step(batch, 0)
                times.append(monotonic() - started)
        return loading + min(times)

    def _with_features(self, example: Example, recipe: Recipe) -> Example:
        frozen = _frozen(self.network, example.images[0], cut_of(recipe), compute_dtype(recipe.train, CPU))
        return ExampleWithFeatures(*example).carrying(
            [m.permute(0, 2, 3, 1).half().numpy() for m in frozen.maps]
        )

    def _seconds_each(self, work: Callable[[LabelingNetwork], object], rounds: int = 1) -> float:
        """With every thread at it, as in the stage itself. Mixed precision is slow in its first round."""

        def timed(own: Rehearsal, _: int) -> float:
            started = monotonic()
            work(own.network)
            return monotonic() - started

        threads = this_computer.usable_threads()
        times = LocalExecutor(Resources(device="cpu")).map_with_model(self, timed, range(rounds * threads))
        return min(times) / threads


def _evenly_spaced(images: Images) -> list[LabelledImage]:
    return [images[index] for index in range(0, len(images), math.ceil(len(images) / SAMPLED_IMAGES))]


@torch.no_grad()
def _frozen(
    network: LabelingNetwork, image: np.ndarray, blocks: int | None, dtype: torch.dtype
) -> FrozenMaps:
    padded = network.padded(torch.tensor(image[..., :3]).permute(2, 0, 1)[None])
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        maps = network.backbone.frozen_maps(padded, blocks).maps
    return FrozenMaps(blocks, [stage.float() for stage in maps])
