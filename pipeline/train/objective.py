"""The loss of one worker's share of a step, as the module that DDP wraps."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from scenelab.models.losses.distillation import distillation_loss
from scenelab.models.losses.own_term import OwnTerm
from scenelab.models.losses.total import training_loss
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.train import distributed
from scenelab.pipeline.train.augmentation.batches import Batch
from scenelab.pipeline.train.batch_norm import SharedBatchNorm


class Objective(nn.Module):
    """Batches of different sizes take one pass each through the network, inside one call of DDP.

    The workers share the batch statistics and the pooled IoU of their first pass, the only one that all are
    sure to make. So where a step's examples have one size, the number of workers changes neither.
    """

    class_weights: Tensor

    def __init__(
        self, network: LabelingNetwork, recipe: SettledRecipe, class_weights: Sequence[float]
    ) -> None:
        super().__init__()
        self.network = network
        self.config = recipe.loss
        # A worker would hang at a layer that the others skip, which the user's own code may do.
        self.shares_batch_norm = not recipe.model.parts()
        self.on_patches = bool(recipe.data.patches)
        self.on_cells = takes_loss_on_cells(network, recipe)
        needs_every_pixel = network.crf is not None or recipe.train.teacher or self.on_patches
        largest_step = 1 if needs_every_pixel else network.largest_step
        self.pixel_step = min(recipe.loss.pixel_step, largest_step)
        self.register_buffer("class_weights", torch.tensor(class_weights, dtype=torch.float32))
        term = recipe.loss.part("term")
        self.own_term = OwnTerm(term, self.class_weights) if term else None

    def forward(
        self, batches: list[Batch], labelled_pixels: Tensor, taught_pixels: Tensor, is_stand_in: bool
    ) -> Tensor:
        """The pixels with labels and with soft labels are counted over all workers, whose losses add up."""
        config = self.config
        pixels = labelled_pixels / self.pixel_step**2
        losses = []
        for batch in batches:
            is_shared = batch is batches[0] and distributed.world_size() > 1
            with SharedBatchNorm(is_stand_in) if is_shared and self.shares_batch_norm else nullcontext():
                scores, labels, stride = self._scores(batch)
            all_sum = distributed.all_sum if is_shared else None
            losses.append(
                training_loss(config, scores.float(), labels, self.class_weights, pixels, stride, all_sum)
            )
            if self.own_term is not None:
                losses.append(config.term_weight * self.own_term(scores, labels, pixels))
            if batch.soft_labels is not None and config.distillation:
                divergence = distillation_loss(scores, batch.soft_labels, config.temperature, taught_pixels)
                losses.append(config.distillation * divergence)
        return torch.stack(losses).sum()

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor, int]:
        """Returns the class scores, the labels that they are held against, and their stride in those."""
        network = self.network
        step = self.pixel_step
        images, labels, frozen, _ = batch
        if self.on_patches:
            return network.classify_patches(images), labels, 1
        if not self.on_cells and step == 1:
            return network(images, frozen=frozen), labels, 1

        needs_pixels = frozen is None or network.sees_pixels
        padded = network.padded(images) if needs_pixels else images
        if self.on_cells:
            return network.cell_scores(padded, frozen), labels, network.cell_stride
        # Only a grid of pixels is scored, from a random start.
        top, left = torch.randint(step, (2,)).tolist()
        top, left = top % labels.shape[1], left % labels.shape[2]
        labels = labels[:, top::step, left::step]
        scores = network.pixel_scores(padded, frozen, step, (top, left))
        return scores[..., : labels.shape[1], : labels.shape[2]], labels, 1


def takes_loss_on_cells(network: LabelingNetwork, recipe: SettledRecipe) -> bool:
    """Tells whether the loss is taken before the deconvolution, which then has to stay bilinear."""
    needs_pixels = network.crf is not None or recipe.train.teacher or recipe.model.deconvolution == "dense"
    return recipe.loss.on_cells and network.cell_stride == 2 and not (needs_pixels or recipe.loss.term)
