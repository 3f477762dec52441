"""What a CRF learns. A new form is a subclass of `Potentials` and a line in `FORMS`.

An offset is (down, right), in ±1 across the window. Low values are favoured.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.functions import GAIN, Mlp, Positive, Table
from scenelab.models.nn.crf.window import COLOUR_NODES, expand

OFFSET_SPREAD, COLOUR_SPREAD = 0.7, 20.0  # of the bell that the bilateral term starts as
FINE_COLOUR_SPREAD = 8.0


@dataclass(frozen=True)
class Kernels:
    """K = diagonal(same_class) + basis · pairs · basisᵀ at each offset. A missing part is zero."""

    same_class: Tensor | None = None
    """[classes, k, k]: each class with itself."""
    pairs: Tensor | None = None
    """[rank, rank, k, k]."""
    basis: Tensor | None = None
    """[classes, rank]. Without it, `pairs` is over the classes themselves."""

    def tied(self, area: Tensor) -> "Kernels":
        """Weights by each cell's area, and ties K[a, b, Δ] = K[b, a, −Δ], so that K∗q is the gradient."""
        same_class, pairs = self.same_class, self.pairs
        return Kernels(
            None if same_class is None else (same_class + same_class.flip(1, 2)) * area / 2,
            None if pairs is None else (pairs + pairs.transpose(0, 1).flip(2, 3)) * area / 2,
            self.basis,
        )

    def dense(self) -> Tensor:
        """Returns K[a, b, Δ]: the cost of class a at a pixel and class b at Δ from it."""
        parts = (
            []
            if self.same_class is None
            else [self.same_class.permute(1, 2, 0).diag_embed().permute(2, 3, 0, 1)]
        )
        if self.pairs is not None:
            basis = self.basis
            parts.append(
                self.pairs if basis is None else torch.einsum("ar,rsyx,bs->abyx", basis, self.pairs, basis)
            )
        return torch.stack(parts).sum(0)


class Potentials(nn.Module):
    """Every form starts with both terms at zero."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.potts = nn.Parameter(torch.zeros(()))

    def spatial(self, offsets: Tensor) -> Kernels:
        """Returns K at `offsets` [k, k, 2]."""
        raise NotImplementedError

    def affinity(self, points: Tensor) -> Tensor:
        """Returns the bilateral g at `points` [..., 5]: an offset and a compressed colour difference."""
        raise NotImplementedError

    def compatibility(self) -> Tensor:
        """Returns the symmetric [classes, classes] that multiplies g.

        Potts' is a reward for equal classes, which on the simplex is a cost for unequal ones.
        """
        return -GAIN * self.potts * torch.eye(self.classes, dtype=self.potts.dtype, device=self.potts.device)

    def finer(self, window: int) -> "FinePotts":
        """Returns the potentials that link pixels, for a CRF whose descent works on cells."""
        return FinePotts(self.classes, None)


class FinePotts(Potentials):
    """A bilateral term alone: a bell with learned widths, and any `correction` to it."""

    def __init__(self, classes: int, correction: nn.Module | None) -> None:
        super().__init__(classes)
        self.offset_spread, self.colour_spread = Positive(OFFSET_SPREAD), Positive(FINE_COLOUR_SPREAD)
        self.unary_weight = Positive(1.0)
        self.cell_weight = Positive(1.0)
        self.correction = correction

    def affinity(self, points: Tensor) -> Tensor:
        bell = _bilateral_bell(points, self.offset_spread(), self.colour_spread())
        return bell if self.correction is None else bell + _even(self.correction, points)


class GaussianPotts(Potentials):
    """The usual assumption, with its two weights and three widths learned."""

    def __init__(self, classes: int, config: PotentialsConfig) -> None:
        super().__init__(classes)
        self.smoothness = nn.Parameter(torch.zeros(()))
        self.spread = Positive(0.5)
        self.offset_spread, self.colour_spread = Positive(OFFSET_SPREAD), Positive(COLOUR_SPREAD)

    def spatial(self, offsets: Tensor) -> Kernels:
        return Kernels(
            same_class=(-GAIN * self.smoothness * _bell(offsets, self.spread())).expand(self.classes, -1, -1)
        )

    def affinity(self, points: Tensor) -> Tensor:
        return _bilateral_bell(points, self.offset_spread(), self.colour_spread())


class FreePotentials(Potentials):
    """Any shape, in the representation that a subclass chooses."""

    def __init__(self, classes: int, config: PotentialsConfig) -> None:
        super().__init__(classes)
        self.rank = min(config.rank or classes, classes)
        low_rank = self.rank < classes
        self.basis = nn.Parameter(nn.init.orthogonal_(torch.empty(classes, self.rank))) if low_rank else None
        # A low rank cannot let every class attract itself, so each then has a kernel with itself too.
        self.kernels = self.function((config.window,) * 2, self.rank**2 + (classes if low_rank else 0))
        self.bilateral = self.function((config.bilateral_window,) * 2 + (COLOUR_NODES,) * 3, 1)
        self.pairs = nn.Parameter(torch.zeros(classes, classes))

    def function(self, grid: tuple[int, ...], outputs: int) -> nn.Module:
        """Returns a function that training will sample on this grid."""
        raise NotImplementedError

    def spatial(self, offsets: Tensor) -> Kernels:
        values = self.kernels(offsets).movedim(-1, 0)
        pairs = values[: self.rank**2].unflatten(0, (self.rank, self.rank))
        return Kernels(None if self.basis is None else values[self.rank**2 :], pairs, self.basis)

    def affinity(self, points: Tensor) -> Tensor:
        # The compatibility starts at zero, so g must not: neither would ever get a gradient.
        start = _bilateral_bell(points, OFFSET_SPREAD, COLOUR_SPREAD)
        return start + _even(self.bilateral, points)

    def compatibility(self) -> Tensor:
        return super().compatibility() + GAIN * (self.pairs + self.pairs.T) / 2

    def finer(self, window: int) -> FinePotts:
        return FinePotts(self.classes, self.function((window,) * 2 + (COLOUR_NODES,) * 3, 1))


class Discrete(FreePotentials):
    def function(self, grid: tuple[int, ...], outputs: int) -> nn.Module:
        return Table(grid, outputs)


class Continuous(FreePotentials):
    def function(self, grid: tuple[int, ...], outputs: int) -> nn.Module:
        width = 64 if len(grid) == 2 else 32  # the bilateral lattice has hundreds of times more points
        return Mlp(len(grid), outputs, width, waves=16, cycles=(0.3, 0.35 * min(grid)))


FORMS: dict[str, Callable[[int, PotentialsConfig], Potentials]] = {
    "gaussian": GaussianPotts,
    "discrete": Discrete,
    "continuous": Continuous,
}


def _even(function: nn.Module, points: Tensor) -> Tensor:
    """Averages the function at ±points, so that a link weighs the same from both of its ends."""
    return function(torch.stack([points, -points])).mean(0)[..., 0]


def _bell(points: Tensor, spread: Tensor | float) -> Tensor:
    return torch.exp(-0.5 * (points / spread).square().sum(-1))


def _bilateral_bell(points: Tensor, offset_spread: Tensor | float, colour_spread: Tensor | float) -> Tensor:
    return _bell(points[..., :2], offset_spread) * _bell(expand(points[..., 2:]), colour_spread)
