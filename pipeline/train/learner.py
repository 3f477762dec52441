"""One update of the network, alone or under DDP."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import VOID
from scenelab.models.inference.soft_labels import is_taught
from scenelab.models.losses import training_loss
from scenelab.models.losses.distillation import distillation_loss
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork, overflow_advice
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.features.cache import as_frozen_maps, cut_of
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.train.augmentation.batch_augmentation import Group, spliced, turned
from scenelab.pipeline.train.augmentation.batches import Example, RoughExample, features_of, soft_labels_of
from scenelab.pipeline.train.augmentation.finishing import as_row, finished
from scenelab.pipeline.train.initialization import frozen_modules, loss_pixel_step, takes_loss_on_cells
from scenelab.pipeline.train.optimizer import build_optimizer

STEPS_BETWEEN_GPU_READS = 16


def rank_and_workers() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def summed_over_workers(tensor: Tensor) -> Tensor:
    if rank_and_workers()[1] > 1:
        dist.all_reduce(tensor)
    return tensor


def largest_over_workers(value: float, device: torch.device) -> float:
    if rank_and_workers()[1] == 1:
        return value
    dist.all_reduce(largest := torch.tensor(value, dtype=torch.float64, device=device), dist.ReduceOp.MAX)
    return float(largest)


def with_shared_batch_norm(network: LabelingNetwork) -> LabelingNetwork:
    """PyTorch's own conversion would drop the activation that timm's BatchNormAct2d holds."""
    from timm.layers import convert_sync_batchnorm

    return convert_sync_batchnorm(network)


class _Objective(nn.Module):
    """The loss of a worker's share. Images of different sizes take one pass each inside one DDP call."""

    weights: Tensor

    def __init__(self, network: LabelingNetwork, class_weights: Sequence[float], recipe: Recipe) -> None:
        super().__init__()
        self.network, self.patches, self.config = network, bool(recipe.data.patches), recipe.loss
        self.on_cells, self.step = takes_loss_on_cells(network, recipe), loss_pixel_step(network, recipe)
        self.register_buffer("weights", torch.tensor(class_weights, dtype=torch.float32))

    def forward(self, groups: list[Group], pixels: Tensor, taught: Tensor) -> Tensor:
        """The global batch has `pixels` with a label, and `taught` ones with soft labels."""
        losses, config = [], self.config
        for images, labels, frozen, soft in groups:
            scores, labels, stride = self._scores(images, labels, frozen)
            share = pixels / self.step**2
            losses.append(training_loss(config, scores.float(), labels, self.weights, share, stride))
            if soft is not None and config.distillation:
                losses.append(
                    config.distillation * distillation_loss(scores, soft, config.temperature, taught)
                )
        return torch.stack(losses).sum()

    def _scores(
        self, images: Tensor, labels: Tensor, frozen: FrozenMaps | None
    ) -> tuple[Tensor, Tensor, int]:
        """With the labels that they are held against, and their stride in those."""
        network, step = self.network, self.step
        if self.patches:
            return network.classify_patches(images), labels, 1
        if not self.on_cells and step == 1:
            return network(images, frozen=frozen), labels, 1
        cells = network.cell_scores(
            images if frozen and not network.sees_pixels else network.padded(images), frozen
        )
        if self.on_cells:
            return cells, labels, network.deconvolution.stride
        top, left = (
            start % side
            for start, side in zip(torch.randint(step, (2,)).tolist(), labels.shape[1:], strict=True)
        )
        labels = labels[:, top::step, left::step]
        return (
            network.deconvolution(cells, step, (top, left))[..., : labels.shape[1], : labels.shape[2]],
            labels,
            1,
        )


class Learner:
    def __init__(
        self, network: LabelingNetwork, recipe: Recipe, class_weights: Sequence[float], device: torch.device
    ) -> None:
        self.recipe, self.device, self.workers = recipe, device, rank_and_workers()[1]
        # Every worker must make as many passes. Crops of photos have one size, and those of features may not.
        is_alone = recipe.train.batch_size <= self.workers
        is_one_pass = recipe.data.crop and (recipe.train.frozen_features == "computed" or is_alone)
        if self.workers > 1 and device.type == "cuda" and is_one_pass:
            network = with_shared_batch_norm(network)
        self.network = network
        self._frozen = frozen_modules(network, recipe)
        for module in self._frozen:
            module.requires_grad_(False)
        self._objective: nn.Module = _Objective(network, class_weights, recipe).to(device)
        if self.workers > 1:
            # Some timm models keep layers that their feature maps do not pass through.
            self._objective = DistributedDataParallel(self._objective, find_unused_parameters=True)
        self.optimizer = build_optimizer(network, recipe.train)
        self.dtype = compute_dtype(recipe.train, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.finishes_crops = device.type == "cuda"
        self.steps_between_reads = STEPS_BETWEEN_GPU_READS if device.type == "cuda" else 1

    def update(self, share: Sequence[Example], rate: float) -> tuple[float, int]:
        """Every worker calls this with its share. Returns the global batch's loss and labelled pixels."""
        (result,) = self.read([self._find_gradients(share)])
        self._apply(rate)
        return result

    def step(self, share: Sequence[Example], rate: float) -> Tensor:
        """As `update`, without waiting for a GPU. Save no weights until `read` has passed the result."""
        outcome = self._find_gradients(share)
        if self.steps_between_reads == 1:
            self.read([outcome])
        self._apply(rate)
        return outcome

    def read(self, outcomes: Sequence[Tensor]) -> list[tuple[float, int]]:
        """Waits for these steps, and gives each one's loss and labelled pixels."""
        rows = torch.stack(list(outcomes)).tolist()
        for loss, _, norm in rows:
            # With float16, a gradient that overflows only makes the scaler skip a step.
            if not math.isfinite(loss) or not (self.scaler.is_enabled() or math.isfinite(norm)):
                raise NotFiniteError(
                    "training", "the loss or its gradient is not finite.", overflow_advice(self.recipe.model)
                )
        return [(loss, int(pixels)) for loss, pixels, _ in rows]

    def frozen_maps(self, examples: Sequence[Example]) -> FrozenMaps | None:
        """The stored features of examples of one size, if they have any, on this worker's device."""
        maps = [self._sent(list(each)) for each in zip(*map(features_of, examples), strict=True)]
        return as_frozen_maps(cut_of(self.recipe), maps) if maps else None

    def _find_gradients(self, share: Sequence[Example]) -> Tensor:
        self.network.train()
        for module in self._frozen:
            if isinstance(module, nn.Module):
                module.eval()
        labelled = sum(int(np.count_nonzero(example.labels != VOID)) for example in share)
        covered = sum(int(is_taught(soft).sum()) for soft in map(soft_labels_of, share) if soft is not None)
        pixels, taught = summed_over_workers(self._sent([np.array([labelled, covered])]))
        groups = self._by_size(share)
        if (chance := self.recipe.data.splice) and not self.recipe.data.patches:
            groups = [spliced(group, chance, self.network.backbone.multiple) for group in groups]
        if self.network.decoder is not None:
            groups = [turned(group, self.recipe.data.flip, bool(self.recipe.data.turns)) for group in groups]
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self._objective(groups, pixels.clamp(min=1), taught.clamp(min=1))
        self.optimizer.zero_grad()
        self.scaler.scale(loss * self.workers).backward()  # DDP averages the gradients, and Eq. 6 sums them
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.train.clip)
        return torch.stack([x.double() for x in (summed_over_workers(loss.detach().clone()), pixels, norm)])

    def _apply(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.network.constrain()

    def _by_size(self, share: Sequence[Example]) -> list[Group]:
        groups: dict[tuple[int, ...], list[Example]] = {}
        for example in share:
            groups.setdefault(example.images.shape, []).append(example)
        return [
            (
                self._pixels(group),
                self._sent([e.labels for e in group]),
                self.frozen_maps(group),
                self._soft_labels(group),
            )
            for group in groups.values()
        ]

    def _soft_labels(self, group: list[Example]) -> Tensor | None:
        found = [soft for soft in map(soft_labels_of, group) if soft is not None]
        return self._sent(found) if found else None

    def _pixels(self, group: list[Example]) -> Tensor:
        images = self._sent([example.images for example in group]).permute(0, 3, 1, 2)
        rows = [as_row(example.finish) for example in group if isinstance(example, RoughExample)]
        return finished(images, self._sent(rows)) if rows else images

    def _sent(self, arrays: list[np.ndarray]) -> Tensor:
        """From pinned memory, so the host queues the next batch while a GPU still works on the last."""
        batch = torch.from_numpy(np.concatenate(arrays))
        return (
            batch.pin_memory().to(self.device, non_blocking=True)
            if self.device.type == "cuda"
            else batch.to(self.device)
        )
