"""How surely an image's labels are wrong, and the likely cause, from probabilities that never saw them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Cause = Literal[
    "an object left out",
    "two classes swapped",
    "a region with the wrong class",
    "a shifted or turned mask",
    "another photo's mask",
]
EXPLAINED = 0.55  # of the doubt, that a moved mask or a swap must remove
STRANGE = 0.3  # of the labelled area, past which a mask that nothing explains is another photo's
LEAST_CONFUSION = 0.2
LEAST_IMAGES = 3


class Evidence(NamedTuple):
    """How the probe and the labels differ in one image. Areas are shares of its labelled area."""

    pairs: np.ndarray
    """[N, 2]: a class of the labels, and one that the probe sees there."""
    areas: np.ndarray
    """The area of each pair."""
    doubts: np.ndarray
    """The same, each cell counted by how much surer the probe is of its own class."""
    moved: tuple[str, float]
    """The move of the mask that fits best, and the share of the disagreement that it removes."""

    @classmethod
    def of(cls, probabilities: Tensor, shares: Tensor) -> "Evidence":
        classes = shares.shape[2]
        doubt, given, seen = disagreement(probabilities, shares)
        labelled = shares.sum(2) / shares.sum().clamp(min=1e-6)
        keys, places = np.unique((given * classes + seen)[labelled > 0].numpy(), return_inverse=True)
        areas, doubts = (
            np.bincount(places, w[labelled > 0].numpy(), len(keys)) for w in (labelled, labelled * doubt)
        )
        return cls(
            np.column_stack(np.divmod(keys, classes)), areas, doubts, _best_move(probabilities, shares)
        )


def disagreement(probabilities: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns for each cell the doubt from 0 to 1, the labels' class and the probe's.

    A cell on a border is in no doubt if the probe sees either of its classes.
    """
    highest, seen = probabilities.max(2)
    doubt = (highest - (probabilities * (shares > 0)).sum(2)).clamp(min=0) * shares.any(2)
    return doubt, shares.argmax(2), seen


def _best_move(probabilities: Tensor, shares: Tensor) -> tuple[str, float]:
    """Returns the flip, turn or shift of the mask that fits best, and the share of errors that it removes."""
    shown = shares.any(0).any(0)
    seen, mask = (part[..., shown].permute(2, 0, 1)[None] for part in (probabilities, shares))
    missed = float(((1 - seen) * mask).sum())
    if not missed:
        return "", 0
    moves = {"mirrored": mask.flip(3), "upside down": mask.flip(2), "turned by 180°": mask.flip(2, 3)}
    turned = {"turned to the right": mask.rot90(1, (2, 3)), "turned to the left": mask.rot90(-1, (2, 3))}
    moves |= {name: F.interpolate(other, mask.shape[2:]) for name, other in turned.items()}
    remaining = {name: float(((1 - seen) * other).sum()) for name, other in moves.items()}
    # By the Fourier transform, for every shift of up to a quarter of each side at once.
    size = 2 * mask.shape[2], 2 * mask.shape[3]
    spectrum = torch.fft.rfft2(mask, size).conj()
    wrong, overlap = (
        torch.fft.irfft2((torch.fft.rfft2(p, size) * spectrum).sum(1), size)[0]
        for p in (1 - seen, torch.ones_like(seen))
    )
    near = np.ix_(*(np.arange(-(side // 8), side // 8 + 1) for side in size))
    remaining["shifted"] = float(
        (wrong / overlap.clamp(min=1e-3) + (overlap < 0.3 * mask.sum())).numpy()[near].min() * mask.sum()
    )
    best = min(remaining, key=remaining.__getitem__)
    return best, 1 - remaining[best] / missed


class Finding(NamedTuple):
    score: float
    cause: Cause
    detail: str


class Confusion(NamedTuple):
    given: int
    seen: int
    share: float
    """Of the area that is labelled `given`."""
    images: int


class UsualErrors:
    """How the probe and the labels usually differ in a data set."""

    def __init__(self, evidence: Sequence[Evidence], classes: Sequence[str]) -> None:
        self.classes = classes
        self.areas, self.images = np.zeros((2, len(classes), len(classes)))
        for image in evidence:
            np.add.at(self.areas, tuple(image.pairs.T), image.areas)
            np.add.at(self.images, tuple(image.pairs.T), image.doubts > 0.001)

    def confusions(self) -> list[Confusion]:
        shares = self.areas / self.areas.sum(1, keepdims=True).clip(min=1e-9)
        np.fill_diagonal(shares, 0)
        pairs = np.argwhere((shares >= LEAST_CONFUSION) & (self.images >= LEAST_IMAGES)).tolist()
        found = [Confusion(a, b, float(shares[a, b]), int(self.images[a, b])) for a, b in pairs]
        return sorted(found, key=lambda confusion: -confusion.share)

    def finding(self, image: Evidence) -> Finding:
        weighted = image.doubts * self._surprise(image)
        # A shift errs at edges as the probe does, so the share that a move explains is not discounted.
        score = weighted.sum() + max(image.moved[1], 0) * (image.doubts - weighted).sum()
        return Finding(float(score), *self._cause(image, weighted))

    def _surprise(self, image: Evidence) -> np.ndarray:
        """Rates from 0 to 1 how seldom other images have each pair's label where the probe sees its class."""
        given, seen = image.pairs.T
        alike = np.bincount(seen, image.areas, len(self.classes))[seen]
        usual = (self.areas[given, seen] - image.areas + 0.001) / (self.areas.sum(0)[seen] - alike + 0.1)
        whole = (
            image.areas / alike
        )  # a fault takes all of an object, and the probe's own errors only its edge
        return np.log(usual.clip(0.001, 1)) / np.log(0.001) * whole

    def _cause(self, image: Evidence, weighted: np.ndarray) -> tuple[Cause, str]:
        if not weighted.any():
            return "a region with the wrong class", ""
        given, seen = image.pairs[weighted.argmax()]
        names = repr(self.classes[given]), repr(self.classes[seen])
        forth, back = (
            float(image.doubts[(image.pairs == pair).all(1)].sum()) for pair in ((given, seen), (seen, given))
        )
        agreed = [float(image.areas[(image.pairs == index).all(1)].sum()) for index in (given, seen)]
        if image.moved[1] > EXPLAINED:
            return "a shifted or turned mask", f"it fits better if it is taken as {image.moved[0]}"
        is_one_pair = forth + back > EXPLAINED * image.doubts.sum()
        if not is_one_pair and image.doubts.sum() > STRANGE:
            return "another photo's mask", f"{image.doubts.sum():.0%} of it is in doubt"
        if forth > agreed[0] and back > agreed[1]:
            return "two classes swapped", " and ".join(names)
        if forth > 4 * agreed[0]:
            return "a region with the wrong class", f"{names[0]} looks like {names[1]}"
        return "an object left out", f"{names[1]}, where the labels have {names[0]}"
