"""Augmentations of a whole batch, which need no new pass through a frozen backbone."""

import torch
from torch import Tensor

from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.symmetry import Symmetry

Group = tuple[Tensor, Tensor, FrozenMaps | None, Tensor | None]
"""Images of one size, with their labels, any stored features and any soft labels."""


def spliced(group: Group, chance: float, multiple: int) -> Group:
    """CutMix (Yun et al., 2019): by this `chance`, each image passes its left part on to the next.

    The seam is at a `multiple`. No pixel is lost or repeated, so the batch's counts still hold.
    """
    images, labels, frozen, soft = group
    width = images.shape[3]
    draw, place = torch.rand(2).tolist()
    if draw >= chance or width < 2 * multiple:
        return group
    cells = width // multiple
    seam = multiple * min(max(1, round((0.2 + 0.6 * place) * cells)), cells - 1)

    def passed_on(values: Tensor, axis: int) -> Tensor:
        """A map of the whole image has one column, and stays."""
        left, right = values.tensor_split([seam * values.shape[axis] // width], axis)
        return torch.cat([left.roll(1, 0), right], axis)

    return (
        passed_on(images, 3),
        passed_on(labels, 2),
        frozen and FrozenMaps(frozen.blocks, [passed_on(stage, 3) for stage in frozen.maps]),
        None if soft is None else passed_on(soft, 2),
    )


def turned(group: Group, flip: bool, turns: bool) -> Group:
    """Mirrors and turns pixels and labels at random. The guided decoder turns stored features to match."""
    images, labels, frozen, soft = group
    if frozen is None:
        return group
    way = int(torch.randint(8, ()))
    symmetry = Symmetry(mirrored=flip and way >= 4, quarter_turns=way % 4 if turns else 0)
    return (
        symmetry(images),
        symmetry(labels[:, None])[:, 0],
        frozen._replace(symmetry=symmetry),
        None if soft is None else symmetry(soft.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
    )
