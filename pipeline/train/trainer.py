"""The training loop. It runs in each Ray Train worker, and just as well in the calling process."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from scenelab.models.device_errors import TRAINING_FIX, device_errors_explained
from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import VOID
from scenelab.models.inference.calibration import STEP, Calibration
from scenelab.models.inference.predictor import Predictor
from scenelab.models.inference.soft_labels import is_taught
from scenelab.models.inference.tiling import vit_crop
from scenelab.models.nn.network import LabelingNetwork, overflow_advice
from scenelab.pipeline.compute.executor import Feed
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.recipe import ExecutionConfig, SettledRecipe
from scenelab.pipeline.scores.scoring import PixelCounts
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch, Pause, is_finished
from scenelab.pipeline.train import distributed
from scenelab.pipeline.train.augmentation.augmenter import Augmenter, example_pixels
from scenelab.pipeline.train.augmentation.batches import (
    Batch,
    HeldMaps,
    OwnAugmentation,
    collate,
    spliced,
    to_device,
    turned,
    without_first,
)
from scenelab.pipeline.train.augmentation.examples import Example, whole_image
from scenelab.pipeline.train.autoconfig.measures import Footprint
from scenelab.pipeline.train.checkpoint import Checkpoints, CheckpointState, CheckpointTimer
from scenelab.pipeline.train.held_features import held_maps, is_repaid, spare_bytes
from scenelab.pipeline.train.initialization import frozen_modules
from scenelab.pipeline.train.loader import Loader, TrainingData
from scenelab.pipeline.train.objective import Objective
from scenelab.pipeline.train.optimizer import build_optimizer
from scenelab.pipeline.train.progress import EpochMeter, Event, Reporter
from scenelab.pipeline.train.schedule import Schedule

STEPS_BETWEEN_GPU_READS = 16


@dataclass(frozen=True)
class TrainingJob:
    """What an executor sends to each of its workers."""

    recipe: SettledRecipe
    data: TrainingData
    class_weights: list[float]
    network: LabelingNetwork
    """The training starts from its weights, unless there is a checkpoint."""
    checkpoints: Checkpoints
    pause_at: float = 1
    """Below 1, it stops after this share of its schedule, with a validation and a checkpoint."""
    footprint: Footprint | None = None
    """With it, stored features stay on the device if they fit beside that."""

    @property
    def execution(self) -> ExecutionConfig:
        return self.recipe.execution

    @property
    def batch_size(self) -> int:
        return self.recipe.train.batch_size

    @property
    def example_pixels(self) -> int:
        return example_pixels(self.recipe.data, self.data.train.largest)

    def run(self, device: torch.device, feed: Feed, send: Callable[[Event], None]) -> None:
        """Trains a copy of the network, so that the job can run again after a failure."""
        with device_errors_explained("training", TRAINING_FIX), _deterministic(self.execution.deterministic):
            Trainer(replace(self, network=deepcopy(self.network)), device, feed, send).train()


class Trainer:
    """Trains a job's network in place, alone or as one of DDP's workers.

    The host never waits for a GPU within a step. It reads the outcomes of several steps at once, and only
    right after such a read does it report, look at the clock or save. So no checkpoint holds an overflow.
    """

    def __init__(
        self,
        job: TrainingJob,
        device: torch.device,
        feed: Feed = map,
        send: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self.recipe = recipe = job.recipe
        self.data = data = job.data
        self.device = device
        on_gpu = device.type != "cpu"

        self.network = job.network
        self.frozen_modules = frozen_modules(self.network, recipe)
        for module in self.frozen_modules:
            module.requires_grad_(False)
        self.objective: nn.Module = Objective(self.network, recipe, job.class_weights).to(device)
        if distributed.world_size() > 1:
            # Some parameters get no gradient, such as a timm model's last layers. In a static graph DDP finds
            # them once, and else it waits for the GPU in each step. The user's layers may vary by the step.
            is_static = not recipe.model.parts()
            self.objective = DistributedDataParallel(
                self.objective, static_graph=is_static, find_unused_parameters=not is_static
            )

        self.optimizer = build_optimizer(self.network, recipe.train)
        self.dtype = compute_dtype(recipe.train, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.steps_between_reads = STEPS_BETWEEN_GPU_READS if on_gpu else 1

        augmenter = Augmenter(
            data.train,
            recipe.data,
            recipe.train.seed,
            data.features,
            data.teacher,
            rough=on_gpu,
            with_pixels=self.network.sees_pixels,
        )
        own = recipe.data.part("augmentation")
        self.own_augmentation = OwnAugmentation(own, len(data.classes), device) if own else None
        self.loader = Loader(augmenter, recipe.train, feed, validates=bool(data.validation))
        self.held_maps: HeldMaps | None = None
        self.footprint = job.footprint
        self.step_pixels = math.ceil(job.batch_size / distributed.world_size()) * job.example_pixels
        self.pause_at = job.pause_at
        self.checkpoints = job.checkpoints
        self.checkpoint_timer = CheckpointTimer(recipe.execution.checkpoint_minutes)
        self.reporter = Reporter(send)
        self.history: list[Epoch] = []

    def train(self) -> list[Epoch]:
        """Trains from the newest checkpoint to the end or to the pause, and returns all epochs."""
        config = self.recipe.train
        sums = self.resume()
        seconds_spent = sums.seconds + (self.history[-1].elapsed_seconds if self.history else 0)
        schedule = Schedule(config, len(self.data.train), seconds_spent, self.device)
        self.hold_features(self.pause_at * config.epochs - len(self.history))
        shares = self.loader.shares(len(self.history), sums.steps)

        while not is_finished(self.history, config.epochs):
            epoch = len(self.history)
            steps = schedule.steps_of(epoch)[sums.steps :]
            validations_before = schedule.validations_due(epoch)
            meter = EpochMeter(sums, self.device)
            unread: list[Tensor] = []

            for step in steps:
                if self.pause_at < 1 and not unread and schedule.share_done(step) >= self.pause_at:
                    self.pause(sums)
                    return self.history
                with meter.waiting_for_data():
                    share = next(shares)
                lr = schedule.learning_rate(step)
                _seed_step(config.seed, step)
                unread.append(self.train_step(share.examples, lr, share.previous))
                sums.images += share.batch_size
                if len(unread) < self.steps_between_reads and step != steps[-1]:
                    continue

                meter.add(self.read_outcomes(unread))
                unread.clear()
                schedule.read_clock()
                self.reporter.step(epoch, sums, schedule)
                if schedule.is_out_of_time():
                    break
                if step != steps[-1] and self.checkpoint_timer.is_due():
                    self.save(within=sums)

            result = meter.epoch(epoch + 1, lr, schedule.is_out_of_time())
            self.history.append(result)
            is_last = is_finished(self.history, config.epochs)
            if self.data.validation and (is_last or schedule.validations_due(epoch + 1) > validations_before):
                counts = self.validate(self.data.validation)
                result.validation = counts.scores(self.data.classes).summary()
                if is_last:
                    result.calibration = Calibration.fit(counts.calibration, len(self.data.validation))
                self.reporter.validation(result)
            result.elapsed_seconds = schedule.elapsed_seconds()
            if is_last or self.checkpoint_timer.is_due_after_epoch():
                self.save()
                self.reporter.send(self.history)
            sums = PartialEpoch()
        return self.history

    def hold_features(self, epochs: float) -> None:
        """Keeps the stored features on the device, if they fit and these epochs repay loading them."""
        augmenter = self.loader.augmenter
        if not (
            self.footprint and self.data.features and is_repaid(augmenter, epochs / distributed.world_size())
        ):
            return
        max_bytes = spare_bytes(self.device, self.footprint, self.step_pixels)
        self.held_maps = held_maps(augmenter, self.loader.feed, self.device, max_bytes)
        if self.held_maps:
            self.loader = replace(self.loader, augmenter=replace(augmenter, with_features=False))
            self.reporter.log("The stored features stay in the GPU's memory")

    def train_step(self, examples: Sequence[Example], lr: float, previous: Example | None = None) -> Tensor:
        """Makes one update from this worker's examples, and returns its outcome for `read_outcomes`."""
        outcome = self.forward_backward(examples, previous)
        if self.steps_between_reads == 1:  # on a CPU, `constrain` would fail on an overflow, unexplained
            self.read_outcomes([outcome])
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.network.constrain()
        return outcome

    def forward_backward(self, examples: Sequence[Example], previous: Example | None = None) -> Tensor:
        """Finds the clipped gradients. Returns the global batch's loss, labelled pixels and gradient norm."""
        self.network.train()
        for module in self.frozen_modules:
            if isinstance(module, nn.Module):
                module.eval()

        batches = self._batches(examples, previous)
        labelled, taught = distributed.all_sum(torch.stack(list(map(_count_pixels, batches))).sum(0))
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.objective(batches, labelled.clamp(min=1), taught.clamp(min=1), not examples)
        self.optimizer.zero_grad()
        # DDP averages the workers' gradients, and Eq. 6 sums them.
        self.scaler.scale(loss * distributed.world_size()).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.train.clip)
        global_loss = distributed.all_sum(loss.detach().clone())
        return torch.stack([global_loss.double(), labelled.double(), norm.double()])

    def _batches(self, examples: Sequence[Example], previous: Example | None) -> list[Batch]:
        """Puts a `Share` on the device, and applies the augmentations of whole batches."""
        config = self.recipe.data
        if previous and not examples:  # DDP needs every worker in every step
            examples, previous = [previous.unlabelled()], None
        loaded = [previous, *examples] if previous else examples
        batches = collate(loaded, self.data.features, self.device, self.held_maps)
        if config.splice and not config.patches:
            batches = [spliced(batch, config.splice, self.network.backbone.multiple) for batch in batches]
        if previous:
            batches = without_first(batches)
        if self.network.decoder is not None:
            batches = [turned(batch, config.flip, bool(config.turns)) for batch in batches]
        return list(map(self.own_augmentation, batches)) if self.own_augmentation else batches

    def read_outcomes(self, outcomes: Sequence[Tensor]) -> list[tuple[float, int]]:
        """Waits for these steps, and returns each one's loss and labelled pixels. An overflow raises."""
        rows = torch.stack(list(outcomes)).tolist()
        for loss, _, norm in rows:
            # With float16, a gradient that overflows only makes the scaler skip a step.
            if not math.isfinite(loss) or not (math.isfinite(norm) or self.scaler.is_enabled()):
                advice = overflow_advice(self.recipe.model)
                raise NotFiniteError("training", "the loss or its gradient is not finite.", advice)
        return [(loss, int(pixels)) for loss, pixels, _ in rows]

    def validate(self, images: Images) -> PixelCounts:
        """Labels this worker's share of the images, and returns the counts of all workers."""
        config = self.recipe.data
        store = self.data.features
        classes = len(self.data.classes)
        distributed.broadcast_buffers(self.network)  # the first worker's are the ones that get saved
        predictor = Predictor(self.network.eval(), config.scale, vit_crop(config.crop, config.fineness))
        load = partial(whole_image, images, store=store, scale=config.scale)
        indices = range(distributed.rank(), len(images), distributed.world_size())
        counts = PixelCounts.zeros(classes)
        for example in self.loader.feed(load, indices):
            maps = [to_device([each], self.device) for each in example.features]
            frozen = store.as_frozen_maps(maps) if store else None
            labelling = predictor.label(example.images[0], frozen, confidence_step=STEP)
            counts += PixelCounts.of(example.labels[0], labelling, classes)
        return counts.reduced(
            lambda array: distributed.all_sum(to_device([array], self.device)).cpu().numpy()
        )

    def pause(self, sums: PartialEpoch) -> None:
        """Saves and validates between two steps. The training can go on as if it had never stopped."""
        self.save(within=sums if sums.steps else None)
        self.reporter.send(self.history)
        counts = self.validate(self.data.validation) if self.data.validation else None
        self.reporter.send(Pause(counts.scores(self.data.classes).summary() if counts else {}))

    def resume(self) -> PartialEpoch:
        """Restores the newest checkpoint, if there is one, and returns how far its next epoch had come."""
        # Only the first worker looks, as a network file system may show each node another newest one.
        checkpoint = distributed.broadcast(self.checkpoints.newest() if distributed.rank() == 0 else None)
        sums = PartialEpoch()
        if checkpoint:
            checkpoint.restore(self.network, self.optimizer, self.scaler)
            self.history = checkpoint.state.history
            sums = checkpoint.state.within or sums
            steps = f" and {sums.steps} steps" if sums.steps else ""
            workers = distributed.world_size()
            self.reporter.log(f"Resuming after epoch {len(self.history)}{steps} (workers: {workers})")
        self.reporter.send(self.history)
        return sums

    def save(self, within: PartialEpoch | None = None) -> None:
        """Has the first worker write a checkpoint: after the last finished epoch, or `within` the next."""
        with self.checkpoint_timer.saving():
            if distributed.rank() == 0:
                state = CheckpointState(history=self.history, scaler=self.scaler.state_dict(), within=within)
                self.checkpoints.add(self.network, self.optimizer, state)


def _count_pixels(batch: Batch) -> Tensor:
    """Counts the pixels with a label, and those with soft labels."""
    labelled = (batch.labels != VOID).count_nonzero()
    if batch.soft_labels is None:
        return torch.stack([labelled, torch.zeros_like(labelled)])
    return torch.stack([labelled, torch.as_tensor(is_taught(batch.soft_labels)).count_nonzero()])


def _seed_step(seed: int, step: int) -> None:
    """Makes dropout and the batches' augmentations repeat after a restart, and agree on all workers."""
    torch.manual_seed(int(np.random.default_rng([seed, step, 0, 2]).integers(2**62)))


@contextmanager
def _deterministic(is_asked: bool) -> Iterator[None]:
    if not is_asked or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it at its first use
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
