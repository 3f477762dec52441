"""For every operator: its plain version, its Triton launcher, and inputs with awkward sizes."""

import pkgutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scenelab.models.nn.crf import simplex, window
from scenelab.models.ops.operators import LAUNCHERS, Kernel, in_float64
from scenelab.models.ops.scan import op
from scenelab.models.ops.sweep import layer, wavefront  # noqa: F401 (the layer's import defines the operators)

OFFSETS = torch.tensor([(0, 1), (1, -2), (2, 0), (3, 30)])


class Case(NamedTuple):
    name: str
    plain: Kernel
    arguments: tuple[Any, ...]

    @property
    def operator(self) -> Kernel:
        return getattr(torch.ops.scenelab, self.name).default

    @property
    def launcher(self) -> Kernel:
        return pkgutil.resolve_name(LAUNCHERS[self.name])

    def on(self, device: str | torch.device) -> list[Any]:
        return [x.to(device) if isinstance(x, Tensor) and x is not OFFSETS else x for x in self.arguments]

    def expected(self) -> Any:
        return self.plain(*map(in_float64, self.arguments))


def sweep_cases(batch: int, height: int, width: int, channels: int) -> Iterator[Case]:
    maps, grad = torch.randn(2, batch, height, width, channels)
    gates = (2 * torch.randn(batch, height, width, 4, 4)).exp()
    yield Case("sweep", wavefront.sweep, (maps, gates))
    yield Case("sweep_backward", wavefront.sweep_backward, (grad, maps, gates))


def scan_cases(
    batch: int, height: int, width: int, size: int, corner: bool, interleaved: bool
) -> Iterator[Case]:
    maps = torch.randn(2, batch, height, width, 4, size).permute(0, 1, 4, 2, 3, 5)
    drive, grad = maps if interleaved else maps.contiguous()
    weight = torch.randn(4, size, size) * 0.2 / size**0.5
    yield Case("scan", op.plain_scan, (drive, weight, corner))
    hidden = op.plain_scan(drive, weight, corner)
    yield Case("scan_backward", op.plain_scan_backward, (grad.contiguous(), hidden, weight, corner))


def crf_cases(batch: int, classes: int, height: int, width: int) -> Iterator[Case]:
    q, grad = torch.randn(2, batch, classes, height, width)
    links = torch.randn(batch, len(OFFSETS), height, width)
    image = (128 + 100 * torch.randn(batch, 3, height, width)).round()  # some are beyond 0–255
    yield Case("project", simplex.plain_project, (q.flatten(2), 0.0))
    yield Case(
        "link_weights", window.plain_link_weights, (torch.randn(len(OFFSETS), 9, 9, 9), image, OFFSETS)
    )
    yield Case("lattice_gradient", window.plain_lattice_gradient, (links, image, OFFSETS, 9))
    yield Case("filter_window", window.plain_filter, (q, links, OFFSETS))
    yield Case("weight_gradient", window.plain_weight_gradient, (q, grad, OFFSETS))
