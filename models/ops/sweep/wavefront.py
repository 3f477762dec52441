"""The sweeps in plain PyTorch, around one linear recurrence that a GPU kernel can replace."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.ops.scan import REVERSED
from scenelab.models.ops.sweep import BEHIND

Recurrence = Callable[[Tensor, Tensor], Tensor]


def recur(source: Tensor, links: Tensor) -> Tensor:
    """out[v] = source[v] + Σ links[v, p] out[p] from the top left, for [..., H, W, C] and [..., H, W, 3]."""
    height, width = source.shape[-3:-1]
    out = F.pad(source, (0, 0, 1, 0, 1, 0))
    for t in range(1, height + width - 1):
        i = torch.arange(max(0, t - width + 1), min(t + 1, height), device=source.device)
        before = torch.stack([out[..., i + 1 - up, t - i + 1 - left, :] for up, left in BEHIND[1:]], -1)
        out[..., i + 1, t - i + 1, :] += (before * links[..., i, t - i, None, :]).sum(-1)
    return out[..., 1:, 1:, :]


def sweep(maps: Tensor, gates: Tensor, recurrence: Recurrence = recur) -> Tensor:
    inputs, shares, _ = _southeast(maps, gates)
    return _turned(recurrence(shares[..., :1] * inputs, shares[..., 1:])).mean(1)


def sweep_backward(
    grad: Tensor, maps: Tensor, gates: Tensor, recurrence: Recurrence = recur
) -> tuple[Tensor, Tensor]:
    """An error flows back along the same edges, so this is the recurrence from the opposite corner."""
    inputs, shares, slopes = _southeast(maps, gates)
    states = recurrence(shares[..., :1] * inputs, shares[..., 1:])
    opposite = shares.flip(2, 3)
    links = torch.cat([_behind(opposite[..., k, None], k) for k in (1, 2, 3)], -1)
    errors = recurrence(_turned(_four(grad / 4)).flip(2, 3), links).flip(2, 3)
    mixed = inputs, *(_behind(states, k) for k in (1, 2, 3))
    grad_gates = slopes * torch.stack([(errors * (part - states)).sum(-1) for part in mixed], -1)
    return _turned(shares[..., :1] * errors).sum(1), _turned(grad_gates).permute(0, 2, 3, 1, 4).contiguous()


def _southeast(maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each direction's inputs, its gates as shares of 1, and a share for each unit of its gate."""
    exists = torch.cat([_behind(torch.ones_like(maps[:1, ..., :1]), k) for k in range(4)], -1)
    turned_gates = _turned(gates.permute(0, 3, 1, 2, 4))
    slopes = exists / (turned_gates * exists).sum(-1, keepdim=True)
    return _turned(_four(maps)), turned_gates * slopes, slopes


def _four(maps: Tensor) -> Tensor:
    return maps[:, None].expand(-1, 4, -1, -1, -1)


def _turned(maps: Tensor) -> Tensor:
    """[B, 4, H, W, C], flipped so that every direction starts at the top left, or back again."""
    axes = ([axis for axis, backwards in enumerate(flags, 1) if backwards] for flags in REVERSED)
    return torch.stack([one.flip(flips) for one, flips in zip(maps.unbind(1), axes, strict=True)], 1)


def _behind(maps: Tensor, k: int) -> Tensor:
    """At each cell of [..., H, W, C], the value of its k-th input, or zero."""
    up, left = BEHIND[k]
    return F.pad(maps, (0, 0, left, 0, up, 0))[..., : maps.shape[-3], : maps.shape[-2], :]
