"""`dag_scan`, forward and backward, against its floor: the same cells with no dependency between them."""

from collections.abc import Callable, Iterator

import torch
from timing import Row, at_most, milliseconds
from torch import Tensor

from scenelab.models import dag_scan

SHAPES = [(1, 45, 60, 64), (1, 90, 120, 64), (4, 32, 32, 128)]
REPEATS = 101

Scan = Callable[[Tensor, Tensor], Tensor]


def floor(drive: Tensor, weight: Tensor) -> Tensor:
    return torch.relu(drive.flatten(2, 3) @ weight.mT).view(drive.shape)


def passes(scans: list[Scan], shape: tuple[int, ...], device: str = "cpu") -> list[Callable[[], object]]:
    """A forward and backward pass of each, on the same inputs."""
    batch, height, width, size = shape
    with torch.device(device):
        drive = torch.randn(batch, 4, height, width, size, requires_grad=True)
        weight = (0.2 * torch.eye(size) + 0.005 * torch.randn(4, size, size)).requires_grad_()
    upstream = torch.randn_like(drive)
    return [lambda s=s: torch.autograd.grad(s(drive, weight), (drive, weight), upstream) for s in scans]


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        ours, peer = milliseconds(passes([dag_scan, floor], shape), REPEATS)
        what = f"`dag_scan` at {' × '.join(map(str, shape))}"
        yield Row(what, f"{ours:.1f} ms", f"the floor, {peer:.1f} ms", *at_most(ours / peer, 1.5))
