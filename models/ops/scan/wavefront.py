"""The scan in plain PyTorch, one anti-diagonal at a time. Runs on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.ops.scan import REVERSED


def wavefront_scan(drive: Tensor, weight: Tensor, neighborhood: int = 8) -> Tensor:
    """`dag_scan` in H + W − 1 steps, with the directions and the batch side by side."""
    return _turn_southeast(_sweep(_turn_southeast(drive), weight, neighborhood))


def wavefront_backward(
    grad: Tensor, hidden: Tensor, weight: Tensor, neighborhood: int
) -> tuple[Tensor, Tensor]:
    """Eq. 4 for a shared W: the gradients of the drive and of W. It is the scan reversed, with Wᵀ."""
    grad, hidden = (_turn_southeast(maps).flip(2, 3) for maps in (grad, hidden))
    errors = _sweep(grad, weight.mT, neighborhood, closed=hidden <= 0)
    padded = F.pad(errors, (0, 0, 1, 0, 1, 0))
    summed = (
        padded[:, :, :-1, 1:] + padded[:, :, 1:, :-1] + (padded[:, :, :-1, :-1] if neighborhood == 8 else 0)
    )
    return _turn_southeast(errors.flip(2, 3)), (summed.flatten(2, 3).mT @ hidden.flatten(2, 3)).sum(0)


def _sweep(drive: Tensor, weight: Tensor, neighborhood: int, closed: Tensor | None = None) -> Tensor:
    """From the top left. With `closed`, those units are zero, in place of the negative ones."""
    batch, _, height, width, size = drive.shape
    rows = torch.arange(height, device=drive.device)[:, None]
    diagonal = (rows + torch.arange(width, device=drive.device)).flatten()
    order = diagonal.argsort(stable=True)  # diagonal by diagonal, each from its top row down
    spans = [(max(0, t - width + 1), min(t + 1, height)) for t in range(height + width - 1)]

    def by_diagonal(maps: Tensor) -> tuple[Tensor, ...]:
        cells = maps.flatten(2, 3).permute(1, 2, 0, 3).index_select(1, order)
        return cells.split([end - top for top, end in spans], dim=1)

    gates = [None] * len(spans) if closed is None else by_diagonal(closed)
    # A diagonal is held as [4, 1 + H, B, D], by row: zero above the image and outside the diagonal.
    previous = before = drive.new_zeros(4, 1 + height, batch, size)
    hidden = []
    for (top, end), inputs, gate in zip(spans, by_diagonal(drive), gates, strict=True):
        first, *others = [previous[:, top + 1 : end + 1], previous[:, top:end]]
        if neighborhood == 8:
            others.append(before[:, top:end])
        joined = sum(others, first) if weight.shape[2] == size else torch.cat([first, *others], dim=-1)
        state = torch.baddbmm(inputs.flatten(1, 2), joined.flatten(1, 2), weight.mT).view(inputs.shape)
        hidden.append(state.relu() if gate is None else state.masked_fill(gate, 0))
        before, previous = previous, F.pad(hidden[-1], (0, 0, 0, 0, top + 1, height - end))
    by_cell = torch.cat(hidden, dim=1).index_select(1, order.argsort())
    return by_cell.permute(2, 0, 1, 3).unflatten(2, (height, width))


def _turn_southeast(maps: Tensor) -> Tensor:
    """Mirrors each direction's map so that its scan starts at the top left. Its own inverse."""
    axes = [[axis for axis, backwards in enumerate(flags, 1) if backwards] for flags in REVERSED]
    return torch.stack([one.flip(flips) for one, flips in zip(maps.unbind(1), axes, strict=True)], dim=1)
