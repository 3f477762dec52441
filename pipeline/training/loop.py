"""The epochs of a training. Runs in each Ray Train worker, and just as well without Ray."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
import torch.distributed as dist

from scenelab.models.inference import label_image
from scenelab.models.labels import VOID
from scenelab.pipeline.datasets import Images
from scenelab.pipeline.metrics import Scores, confusion_matrix
from scenelab.pipeline.training.batches import Augmenter, Example, Feed, epoch_batches, whole_image
from scenelab.pipeline.training.learner import Learner, rank_and_workers, summed_over_workers
from scenelab.pipeline.training.progress import Epoch, PartialEpoch, Step
from scenelab.pipeline.training.setup import learning_rate


@dataclass(frozen=True)
class TrainingData:
    classes: list[str]
    train: Images
    validation: Images | None


def train_epochs(
    learner: Learner,
    data: TrainingData,
    done: int = 0,
    feed: Feed = map,
    on_step: Callable[[Step], None] = lambda step: None,
    within: PartialEpoch | None = None,
    on_update: Callable[[PartialEpoch], None] = lambda within: None,
) -> Iterator[Epoch]:
    """Trains the epochs after the first `done`, and yields after each. The first goes on from `within`.

    `on_update` is called wherever a checkpoint may be taken inside an epoch.
    """
    config = learner.recipe.train
    for epoch in range(done, config.epochs):
        start = within.model_copy() if within and epoch == done else PartialEpoch()
        result = _train_epoch(learner, data.train, epoch, start, feed, on_step, on_update)
        if data.validation and (result.number % config.validate_every == 0 or result.number == config.epochs):
            result.validation = _validate(learner, data.validation, data.classes, feed).summary()
        yield result


def _train_epoch(
    learner: Learner,
    images: Images,
    epoch: int,
    sums: PartialEpoch,
    feed: Feed,
    on_step: Callable[[Step], None],
    on_update: Callable[[PartialEpoch], None],
) -> Epoch:
    config = learner.recipe.train
    rank, workers = rank_and_workers()
    batches = epoch_batches(len(images), config.batch_size, config.seed, epoch)
    # DDP needs every worker in every step. One without a share takes an image and counts none of it.
    remaining = [(batch, batch[rank::workers] or batch[:1]) for batch in batches[sums.steps :]]
    augment = Augmenter(images, learner.recipe.data, config.seed, epoch)
    started = time.monotonic() - sums.seconds
    examples = feed(augment, [index for _, indices in remaining for index in indices])
    for step, (batch, indices) in enumerate(remaining, epoch * len(batches) + sums.steps):
        share = list(islice(examples, len(indices)))
        if rank >= len(batch):
            share = [Example(example.images, np.full_like(example.labels, VOID)) for example in share]
        torch.manual_seed(int(np.random.default_rng([config.seed, step, rank, 2]).integers(2**62)))  # dropout
        rate = learning_rate(config, step, len(batches))
        loss, labelled = learner.update(share, rate)
        sums.steps += 1
        sums.images += len(batch)
        sums.pixels += labelled
        sums.summed_loss += loss * labelled
        sums.seconds = time.monotonic() - started
        speed = sums.images / sums.seconds
        on_step(Step(step + 1, config.epochs * len(batches), epoch + 1, config.epochs, sums.loss, speed))
        if sums.steps < len(batches):
            on_update(sums)
    return Epoch(number=epoch + 1, loss=sums.loss, lr=rate, images_per_second=speed, workers=workers)


def _validate(learner: Learner, images: Images, classes: list[str], feed: Feed) -> Scores:
    rank, workers = rank_and_workers()
    if workers > 1:  # the first worker's batch statistics are the ones that get saved
        for buffer in learner.network.buffers():
            dist.broadcast(buffer, 0)
    learner.network.eval()
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for example in feed(partial(whole_image, images), range(rank, len(images), workers)):
        prediction = label_image(learner.network, example.images[0], learner.recipe.data.scale).labels
        confusion += confusion_matrix(example.labels[0], prediction, len(classes))
    total = summed_over_workers(torch.from_numpy(confusion).to(learner.device))
    return Scores.from_confusion(total.cpu().numpy(), classes)
