"""For every operator: its plain version, its Triton launcher, and inputs with awkward sizes."""

import pkgutil
from typing import NamedTuple

import torch

from scenelab.models.crf import simplex, window
from scenelab.models.scan import op

OFFSETS = torch.tensor([(0, 1), (1, -2), (2, 0), (3, 30)])


class Case(NamedTuple):
    name: str
    plain: object
    arguments: tuple

    @property
    def operator(self):
        return getattr(torch.ops.scenelab, self.name).default

    @property
    def launcher(self):
        part = "scan" if self.name.startswith("scan") else "crf"
        return pkgutil.resolve_name(f"scenelab.models.{part}.gpu:{self.name}")

    def on(self, device):
        is_moved = [isinstance(x, torch.Tensor) and x is not OFFSETS for x in self.arguments]
        return [x.to(device) if moved else x for x, moved in zip(self.arguments, is_moved, strict=True)]

    def expected(self):
        return self.plain(*(x.double() if _is_real(x) else x for x in self.arguments))


def _is_real(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def assert_matches(found, expected):
    for ours, plain in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True):
        torch.testing.assert_close(ours.double().cpu(), plain, atol=2e-5 * plain.abs().max().item(), rtol=0)


def scan_cases(batch, height, width, size, corner, interleaved):
    maps = torch.randn(2, batch, height, width, 4, size).permute(0, 1, 4, 2, 3, 5)
    drive, grad = maps if interleaved else maps.contiguous()
    weight = torch.randn(4, size, size) * 0.2 / size**0.5
    yield Case("scan", op.plain_scan, (drive, weight, corner))
    hidden = op.plain_scan(drive, weight, corner)
    yield Case("scan_backward", op.plain_scan_backward, (grad.contiguous(), hidden, weight, corner))


def crf_cases(batch, classes, height, width):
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


def small_cases():
    torch.manual_seed(0)
    return [
        *scan_cases(2, 3, 5, 7, corner=True, interleaved=True),
        *scan_cases(1, 4, 1, 70, corner=False, interleaved=False),
        *crf_cases(2, 18, 9, 31),
        *crf_cases(1, 2, 1, 5),
    ]


def large_cases():
    """Several tiles in every dimension, and enough warps for a race to show."""
    torch.manual_seed(0)
    return [
        *scan_cases(2, 90, 120, 64, corner=True, interleaved=True),
        *scan_cases(4, 32, 32, 130, corner=False, interleaved=False),
        *crf_cases(2, 11, 360, 480),
        *crf_cases(1, 170, 70, 90),
    ]
