"""The epochs of a training. Runs in each Ray Train worker, and just as well without Ray."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
import torch.distributed as dist

from scenelab.models.images.bands import Bands
from scenelab.models.images.labels import VOID
from scenelab.models.inference.calibration import BINS, STEP, Calibration, confidence_counts
from scenelab.models.inference.predictor import label_image
from scenelab.models.inference.tiling import familiar_crop
from scenelab.models.ops.operators import kernel_warnings
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.features.cache import FeatureStore, View, training_views
from scenelab.pipeline.features.soft_label_store import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig, Recipe
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch, Step
from scenelab.pipeline.train.augmentation.batches import (
    Augmenter,
    Example,
    ExampleWithFeatures,
    Feed,
    epoch_draws,
    whole_image,
)
from scenelab.pipeline.train.augmentation.feature_batches import FeatureAugmenter, whole_image_with_features
from scenelab.pipeline.train.learner import (
    Learner,
    largest_over_workers,
    rank_and_workers,
    summed_over_workers,
)
from scenelab.pipeline.train.pace import Pace

Plan = list[tuple[int, list[int]]]
"""For each step: the size of the global batch, and this worker's draws."""


@dataclass(frozen=True)
class TrainingData:
    classes: list[str]
    train: Images
    validation: Images | None
    features: FeatureStore | None = None
    """Of both, if the recipe trains on stored features."""
    teacher: SoftLabelStore | None = None

    @property
    def bands(self) -> Bands | None:
        return self.train.levels.bands if self.train.levels else None

    def views(self, config: DataConfig) -> list[tuple[Images, list[View]]]:
        """What stored features have to cover."""
        validation = [(self.validation, [View(config.scale, for_labelling=True)])] if self.validation else []
        return [(self.train, training_views(config)), *validation]


def train_epochs(
    learner: Learner,
    data: TrainingData,
    done: int = 0,
    feed: Feed = map,
    on_step: Callable[[Step], None] = lambda step: None,
    within: PartialEpoch | None = None,
    on_update: Callable[[PartialEpoch], None] = lambda within: None,
    epochs_per_feed: int = 1,
    spent: float = 0,
) -> Iterator[Epoch]:
    """Trains the epochs after the first `done`, and yields after each. The first goes on from `within`.

    `on_update` is called wherever a checkpoint may be taken inside an epoch. For a `feed` that is slow to
    start, one call serves up to `epochs_per_feed`, but never lasts across a validation. The epochs that are
    done took `spent` seconds of `train.max_minutes`.
    """
    config, images = learner.recipe.train, data.train
    pace = Pace(
        learner, math.ceil(len(images) / config.batch_size), spent + (within.seconds if within else 0)
    )
    while done < config.epochs:
        end = min(done + epochs_per_feed, config.epochs)
        if data.validation:
            every = 1 if config.max_minutes else config.validate_every  # the clock may make one due
            end = min(end, done - done % every + every)
        starts = [within.model_copy() if within and not n else PartialEpoch() for n in range(end - done)]
        plans = [
            _plan(learner.recipe, len(images), done + n)[start.steps :] for n, start in enumerate(starts)
        ]
        settings, rough = (images, learner.recipe.data, config.seed, 0), learner.finishes_crops
        augmenter = (
            FeatureAugmenter(
                *settings, data.features, learner.network.sees_pixels, rough=rough, teacher=data.teacher
            )
            if data.features
            else Augmenter(*settings, rough=rough, teacher=data.teacher)
        )
        examples = augmenter.fed(feed, [draw for plan in plans for _, own in plan for draw in own])
        for epoch, (plan, start) in enumerate(zip(plans, starts, strict=True), done):
            validations = pace.epochs(epoch) // config.validate_every
            result = _train_epoch(learner, examples, plan, epoch, start, pace, on_step, on_update)
            is_last = result.out_of_time or result.number == config.epochs
            if data.validation and (is_last or pace.epochs(epoch + 1) // config.validate_every > validations):
                scores, counts = _validate(learner, data.validation, data.classes, data.features, feed)
                result.validation = scores.summary()
                result.calibration = Calibration.fit(counts, len(data.validation)) if is_last else None
            result.elapsed_seconds = pace.seconds()
            yield result
            if is_last:
                return
        done, within = end, None


def _plan(recipe: Recipe, images: int, epoch: int) -> Plan:
    (rank, workers), config, crops = rank_and_workers(), recipe.train, recipe.data.crops_per_decode or 1
    batches = epoch_draws(images, config.batch_size, config.seed, epoch, config.epochs, crops)
    # DDP needs every worker in every step. One without a share takes an image and counts none of it.
    return [(len(batch), batch[rank::workers] or batch[:1]) for batch in batches]


def _train_epoch(
    learner: Learner,
    examples: Iterator[Example],
    plan: Plan,
    epoch: int,
    sums: PartialEpoch,
    pace: Pace,
    on_step: Callable[[Step], None],
    on_update: Callable[[PartialEpoch], None],
) -> Epoch:
    config, steps = learner.recipe.train, sums.steps + len(plan)
    rank, workers = rank_and_workers()
    started, sizes, outcomes, waited = time.monotonic() - sums.seconds, [], [], 0.0
    for step, (size, indices) in enumerate(plan, epoch * steps + sums.steps):
        asked = time.monotonic()
        share = list(islice(examples, len(indices)))
        waited += time.monotonic() - asked
        if rank >= size:
            share = list(map(_all_void, share))
        torch.manual_seed(int(np.random.default_rng([config.seed, step, rank, 2]).integers(2**62)))  # dropout
        rate = pace.rate(step)
        outcomes.append(learner.step(share, rate))
        sizes.append(size)
        if len(outcomes) < min(learner.steps_between_reads, steps - sums.steps):
            continue
        results = learner.read(outcomes)
        pace.look()
        sums.waited_seconds += largest_over_workers(waited, learner.device)  # all wait for the slowest
        sums.images += sum(sizes)
        sums.seconds = time.monotonic() - started
        speed, total = sums.images / sums.seconds, pace.forecast(step + 1)
        for loss, labelled in results:
            sums.steps += 1
            sums.pixels += labelled
            sums.summed_loss += loss * labelled
            done = epoch * steps + sums.steps
            epochs = math.ceil(total / steps)
            on_step(Step(done, total, epoch + 1, epochs, sums.loss, speed, data_wait=sums.data_wait))
        sizes, outcomes, waited = [], [], 0
        if pace.is_out_of_time():
            break
        if sums.steps < steps:
            on_update(sums)
    return Epoch(
        number=epoch + 1,
        loss=sums.loss,
        lr=rate,
        images_per_second=speed,
        workers=workers,
        images=sums.images,
        out_of_time=pace.is_out_of_time(),
        data_wait=sums.data_wait,
        kernel_warnings=list(kernel_warnings),
    )


def _all_void(example: Example) -> Example:
    voided = example._replace(labels=np.full_like(example.labels, VOID))
    if isinstance(example, ExampleWithFeatures):
        vars(voided).update(vars(example), **{} if example.soft is None else {"soft": 0 * example.soft})
    return voided


def _validate(
    learner: Learner, images: Images, classes: list[str], store: FeatureStore | None, feed: Feed
) -> tuple[Scores, np.ndarray]:
    """And the summed `confidence_counts`."""
    rank, workers = rank_and_workers()
    if workers > 1:  # the first worker's batch statistics are the ones that get saved
        for buffer in learner.network.buffers():
            dist.broadcast(buffer, 0)
    learner.network.eval()
    confusion, data = np.zeros((len(classes), len(classes)), np.int64), learner.recipe.data
    counts = np.zeros((3, len(classes), BINS))
    load = (
        partial(whole_image_with_features, images, store, data.scale)
        if store
        else partial(whole_image, images)
    )
    for example in feed(load, range(rank, len(images), workers)):
        frozen = learner.frozen_maps([example])
        found = label_image(
            learner.network,
            example.images[0],
            data.scale,
            crop=store.crop if store else familiar_crop(vars(data)),
            frozen=frozen,
            with_confidence=True,
            confidence_step=STEP,
        )
        confusion += confusion_matrix(example.labels[0], found.labels, len(classes))
        assert found.probability is not None
        counted = found.labels[::STEP, ::STEP], example.labels[0, ::STEP, ::STEP]
        counts += confidence_counts(found.probability, *counted, len(classes))
    confusion, counts = (
        summed_over_workers(torch.from_numpy(own).to(learner.device)).cpu().numpy()
        for own in (confusion, counts)
    )
    return Scores.from_confusion(confusion, classes), counts
