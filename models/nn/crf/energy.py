"""The CRF's energy on one batch of images, and its gradient."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.potentials import Kernels, Potentials
from scenelab.models.nn.crf.window import COLOUR_NODES, filter_window, link_weights

LEAST_LINKS = 0.02  # is added to a pixel's summed links before they are normalised


@dataclass(frozen=True)
class SpatialTerm:
    """K∗q, with zeros outside the image."""

    kernels: Kernels
    dilation: int
    grid: int

    @classmethod
    def sample(cls, potentials: Potentials, config: PotentialsConfig, resolution: float = 1) -> "SpatialTerm":
        _, offsets, area = _window(config.window, resolution, potentials.potts)
        return cls(potentials.spatial(offsets).tied(area), config.dilation, config.grid)

    def __call__(self, q: Tensor) -> Tensor:
        if self.grid == 1:
            return self._convolve(q)
        # Averaging over cells and repeating within them are transposes, so the term stays symmetric.
        height, width = q.shape[2:]
        convolved = self._convolve(cell_means(q, self.grid))
        return F.interpolate(convolved, scale_factor=self.grid)[:, :, :height, :width]

    def _convolve(self, q: Tensor) -> Tensor:
        same_class, pairs, basis = self.kernels.same_class, self.kernels.pairs, self.kernels.basis
        parts = []
        if same_class is not None:
            parts.append(
                F.conv2d(
                    q, same_class[:, None], padding="same", dilation=self.dilation, groups=len(same_class)
                )
            )
        if pairs is not None:
            mixed = F.conv2d(
                q if basis is None else _mix(basis.T, q), pairs, padding="same", dilation=self.dilation
            )
            parts.append(mixed if basis is None else _mix(basis, mixed))
        return sum(parts[1:], parts[0])


@dataclass(frozen=True)
class BilateralTerm:
    """B(I) q. The links' weights depend on the image alone, so every step shares them."""

    weights: Tensor
    offsets: Tensor
    compatibility: Tensor
    scales: Tensor | None = None
    """[B, 1, H, W], of both ends of a link. They let a pole's few links pull as hard as the sky's many."""

    @classmethod
    def sample(
        cls, potentials: Potentials, config: PotentialsConfig, image: Tensor, resolution: float = 1
    ) -> "BilateralTerm":
        lattice, pixels = bilateral_lattice(potentials, config, resolution)
        return cls(link_weights(lattice, image, pixels), pixels, potentials.compatibility())

    def normalised(self) -> "BilateralTerm":
        totals = filter_window(torch.ones_like(self.weights[:, :1]), self.weights.abs(), self.offsets)
        return replace(self, scales=(totals + LEAST_LINKS).rsqrt())

    def __call__(self, q: Tensor) -> Tensor:
        if self.scales is None:
            return _mix(self.compatibility, filter_window(q, self.weights, self.offsets))
        return self.scales * _mix(
            self.compatibility, filter_window(self.scales * q, self.weights, self.offsets)
        )


@dataclass(frozen=True)
class Energy:
    """E(q) = ⟨u, q⟩ + ½⟨q, K∗q⟩ + ½⟨q, B(I) q⟩, for q [B, classes, H, W]."""

    unary: Tensor
    terms: list[SpatialTerm | BilateralTerm]

    def __call__(self, q: Tensor) -> Tensor:
        """One value for each image."""
        return (q * sum((term(q) / 2 for term in self.terms), self.unary)).sum((1, 2, 3))

    def gradient(self, q: Tensor) -> Tensor:
        """∇E = u + K∗q + B(I) q, as both terms are symmetric."""
        return sum((term(q) for term in self.terms), self.unary)


def bilateral_lattice(
    potentials: Potentials, config: PotentialsConfig, resolution: float = 1
) -> tuple[Tensor, Tensor]:
    """Samples g [N, red, green, blue] for the N taps of half the window.

    Also returns their offsets [N, 2] in pixels.
    """
    window = _window(config.bilateral_window, resolution, potentials.potts)
    taps, offsets, area = (part.flatten(0, 1)[len(part) ** 2 // 2 + 1 :] for part in window)
    colours = torch.cartesian_prod(
        *[torch.linspace(-1, 1, COLOUR_NODES, device=offsets.device).to(offsets)] * 3
    )
    points = torch.cat([offsets[:, None].expand(-1, len(colours), 2), colours.expand(len(taps), -1, 3)], -1)
    lattice = (potentials.affinity(points) * area[:, None]).unflatten(1, (COLOUR_NODES,) * 3)
    return lattice, taps * config.bilateral_dilation


def _window(side: int, resolution: float, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the taps [k, k, 2] that cover a window of `side` × `resolution`, their offsets, and their
    areas.

    The areas sum to 1, so a term is equally strong at any resolution. Taps on the rim count in part.
    """
    reach = side * resolution / 2
    radius = max(1, math.ceil(reach - 0.5))
    places = _taps(radius, like.device).to(like)  # a copy from the CPU would make the host wait
    covered = (reach + 0.5 - places.abs()).clamp(0, 1).prod(-1)
    return _taps(radius, torch.device("cpu")), places / reach, covered / covered.sum()


def _taps(radius: int, device: torch.device) -> Tensor:
    steps = torch.arange(-radius, radius + 1, device=device)
    return torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)


def cell_means(q: Tensor, side: int, beyond: str = "constant") -> Tensor:
    """Averages over cells of `side` pixels, by default with zeros `beyond` the image.

    On a CPU, `avg_pool2d` takes five times as long.
    """
    if q.shape[2] % side or q.shape[3] % side:
        q = F.pad(q, (0, -q.shape[3] % side, 0, -q.shape[2] % side), beyond)
    for axis in (2, 3):
        first, *others = q.unflatten(axis, (-1, side)).unbind(axis + 1)
        q = sum(others, first)
    return q / side**2


def _mix(matrix: Tensor, maps: Tensor) -> Tensor:
    """`matrix` times each pixel's vector."""
    return torch.bmm(matrix.expand(len(maps), -1, -1), maps.flatten(2)).unflatten(2, maps.shape[2:])
