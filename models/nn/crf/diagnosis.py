"""What a trained CRF has learned, in numbers: its relations, and how far Gaussians explain it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from scenelab.models.nn.crf.energy import SpatialTerm
from scenelab.models.nn.crf.layer import Crf
from scenelab.models.nn.crf.window import COLOUR_NODES, expand

WIDTHS = np.geomspace(0.02, 10, 120)  # of the Gaussians that are tried, as multiples of the window's reach
LEAST_CONTACT = 0.01  # of the commonest border, for a pair to count as neighbours
LEAST_COST = 1e-6  # below this is rounding
LEAST_PREFERENCE = math.log(1.5)  # in log-odds. Scenes without any order have given up to 0.3


@dataclass(frozen=True)
class Relation:
    first: int
    place: Literal["above", "left of"]
    second: int
    preference: float
    """How much less the pair costs in this order than in the other, over half the window."""
    contact: float
    """The pair's share of all borders between classes, in whichever order."""

    @property
    def strength(self) -> float:
        return self.preference * self.contact**0.5


@dataclass(frozen=True)
class Gaussians:
    """The best `amplitude · exp(−|Δ|² / 2σ²)` for each kernel."""

    amplitude: np.ndarray
    sigma: np.ndarray
    """In pixels."""
    fitted: np.ndarray
    explained: np.ndarray
    """Of the kernel's sum of squares. NaN where the kernel is zero."""


@dataclass(frozen=True)
class Bilateral:
    """g for pixels that differ equally in red, green and blue, averaged over directions."""

    distances: np.ndarray
    differences: np.ndarray
    affinity: np.ndarray
    """[distances, differences]."""
    compatibility: np.ndarray
    """Centred."""
    sigmas: tuple[float, float]
    """Of the best Gaussian, in pixels and in grey levels."""
    explained: float


@dataclass(frozen=True)
class Diagnosis:
    kernels: np.ndarray
    """Centred K[a, b, down, right]: the cost of class a at a pixel and b at that offset from it."""
    spacing: int
    """Pixels between a kernel's taps."""
    borders: np.ndarray
    """Each pair's share of all borders between classes."""
    relations: list[Relation]
    """The strongest first."""
    gaussians: Gaussians
    bilateral: Bilateral

    @property
    def explained(self) -> float | None:
        """The share of all kernels together that their Gaussians explain."""
        total = np.square(self.kernels).sum()
        return float(np.square(self.gaussians.fitted).sum() / total) if total > LEAST_COST**2 else None


@torch.no_grad()
def diagnose(crf: Crf) -> Diagnosis:
    raw = SpatialTerm.sample(crf.potentials, crf.config).kernels.dense().double().cpu().numpy()
    kernels = centred(raw)
    spacing = crf.config.spacing()
    borders = crf.contacts.double().cpu().numpy() * (1 - np.eye(crf.classes))
    borders /= borders.sum() / 2 or 1
    # Centring leaves two classes no order. Theirs acts only at the image's edges, and is read before it.
    found = clear(relations(kernels if crf.classes > 2 else raw, borders), crf.classes)
    return Diagnosis(kernels, spacing, borders, found, best_gaussians(kernels, spacing), _bilateral(crf))


def centred(costs: np.ndarray) -> np.ndarray:
    """Removes the constants along the first two axes, which act as biases of single classes."""
    costs = costs - costs.mean(0, keepdims=True)
    return costs - costs.mean(1, keepdims=True)


def relations(kernels: np.ndarray, borders: np.ndarray) -> list[Relation]:
    """Lists which class prefers to lie above, or left of, which other, however slightly.

    Pairs that never touch are left out: centring gives them an order that no image has tested.
    """
    side = np.sign(np.arange(kernels.shape[2]) - kernels.shape[2] // 2)
    touching = borders > LEAST_CONTACT * borders.max()
    orders: dict[Literal["above", "left of"], np.ndarray] = {
        "above": -kernels.sum(3) @ side,
        "left of": -kernels.sum(2) @ side,
    }
    found = [
        Relation(a, place, b, float(preference[a, b]), float(borders[a, b]))
        for place, preference in orders.items()
        for a, b in np.argwhere(touching & (preference > LEAST_COST)).tolist()
    ]
    return sorted(found, key=lambda relation: -relation.strength)


def clear(found: list[Relation], classes: int) -> list[Relation]:
    """Leaves out the preferences that may be noise, or an echo of the largest.

    Centring gives each other pair with one of its classes 1 / (classes − 2) of a pair's preference. With
    three classes that is no echo, as one order then implies the other two.
    """
    largest = max((relation.preference for relation in found), default=0)
    echo = largest / (classes - 2) + LEAST_COST if classes > 3 else 0
    return [relation for relation in found if relation.preference > max(LEAST_PREFERENCE, echo)]


def best_gaussians(kernels: np.ndarray, spacing: float) -> Gaussians:
    """Fits a Gaussian to each of `kernels` [..., k, k]. It is round and centred, as a dense CRF's are."""
    radius = kernels.shape[-1] // 2
    steps = np.arange(-radius, radius + 1)
    sigmas = radius * WIDTHS
    bells = _bell(np.hypot(steps[:, None], steps).ravel(), sigmas[:, None])
    best, amplitude, explained = _best_multiple(kernels.reshape(*kernels.shape[:-2], -1), bells)
    fitted = (amplitude[..., None] * bells[best]).reshape(kernels.shape)
    return Gaussians(amplitude, spacing * sigmas[best], fitted, explained)


def _bilateral(crf: Crf) -> Bilateral:
    side = crf.config.bilateral_window
    dilation = crf.config.cell * crf.config.bilateral_dilation
    steps = torch.arange(side) - side // 2
    taps = torch.cartesian_prod(steps, steps)
    taps = taps[taps.any(1)]
    nodes = torch.linspace(0, 1, COLOUR_NODES // 2 + 1)
    points = torch.cat(
        [(2 * taps / side)[:, None].expand(-1, len(nodes), 2), nodes[:, None].expand(len(taps), -1, 3)], -1
    )
    values = crf.potentials.affinity(points.to(crf.contacts)).double().cpu().numpy()
    lengths = dilation * np.hypot(*taps.numpy().T)
    differences = expand(nodes).numpy()
    distances = np.unique(lengths)
    widths = WIDTHS[WIDTHS > 0.1]  # there is no centre tap, so a narrower bell would be zero everywhere
    sigmas = np.array([(s * dilation * (side // 2), c * 100) for s in widths for c in WIDTHS])
    bells = _bell(lengths[:, None], sigmas[:, 0, None, None]) * _bell(differences, sigmas[:, 1, None, None])
    best, _, explained = _best_multiple(values.ravel(), bells.reshape(len(sigmas), -1))
    return Bilateral(
        distances,
        differences,
        np.stack([values[lengths == distance].mean(0) for distance in distances]),
        centred(crf.potentials.compatibility().double().cpu().numpy()),
        (float(sigmas[best, 0]), float(sigmas[best, 1])),
        float(explained),
    )


def _bell(distance: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.square(distance / sigma))


def _best_multiple(values: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares of `values` [..., N] by one of `shapes` [M, N]: which, its factor, and its share."""
    norms = np.linalg.norm(shapes, axis=1)
    along = values @ shapes.T / norms
    best = np.abs(along).argmax(-1)
    length = np.take_along_axis(along, best[..., None], -1)[..., 0]
    total = np.square(values).sum(-1)
    return best, length / norms[best], length**2 / np.where(total > LEAST_COST**2, total, np.nan)
