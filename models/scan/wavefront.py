"""The scan in plain PyTorch, one anti-diagonal at a time. Runs on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.scan import REVERSED


def wavefront_scan(drive: Tensor, weight: Tensor, neighborhood: int = 8) -> Tensor:
    """`dag_scan` in H + W − 1 steps, with the directions and the batch side by side."""
    batch, _, height, width, size = drive.shape
    rows = torch.arange(height, device=drive.device)[:, None]
    diagonal = (rows + torch.arange(width, device=drive.device)).flatten()
    order = diagonal.argsort(stable=True)  # diagonal by diagonal, each from its top row down
    spans = [(max(0, t - width + 1), min(t + 1, height)) for t in range(height + width - 1)]
    cells = _turn_southeast(drive).flatten(2, 3).permute(1, 2, 0, 3).index_select(1, order)

    # A diagonal is held as [4, 1 + H, B, D], by row: zero above the image and outside the diagonal.
    previous = before = drive.new_zeros(4, 1 + height, batch, size)
    hidden = []
    for (top, end), inputs in zip(spans, cells.split([e - t for t, e in spans], dim=1), strict=True):
        first, *others = [previous[:, top + 1 : end + 1], previous[:, top:end]]
        if neighborhood == 8:
            others.append(before[:, top:end])
        joined = sum(others, first) if weight.shape[2] == size else torch.cat([first, *others], dim=-1)
        state = torch.baddbmm(inputs.flatten(1, 2), joined.flatten(1, 2), weight.mT).relu()
        hidden.append(state.view(inputs.shape))
        before, previous = previous, F.pad(hidden[-1], (0, 0, 0, 0, top + 1, height - end))
    by_cell = torch.cat(hidden, dim=1).index_select(1, order.argsort())
    return _turn_southeast(by_cell.permute(2, 0, 1, 3).unflatten(2, (height, width)))


def _turn_southeast(maps: Tensor) -> Tensor:
    """Mirrors each direction's map so that its scan starts at the top left. Its own inverse."""
    axes = [[axis for axis, backwards in enumerate(flags, 1) if backwards] for flags in REVERSED]
    return torch.stack([one.flip(flips) for one, flips in zip(maps.unbind(1), axes, strict=True)], dim=1)
