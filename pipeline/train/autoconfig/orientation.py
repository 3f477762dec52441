"""Whether a data set's pictures have an up. If not, they may be flipped and turned in training."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from scenelab.models.images.labels import VOID, LabelMap

SAMPLED_SIDE = 256
FEWEST_IMAGES = 3
LEAST_LEANING = 0.15  # street scenes have classes that lean by more than 0.5
LEAST_T = 3  # standard errors. With few images, a leaning of twice the least counts whatever its error
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}

Leanings = dict[tuple[str, int], float]
"""Each lies between -1 and 1, and would be 0 on average if the picture were turned at random."""


def leanings(photo: Image.Image, labels: LabelMap) -> Leanings:
    """Measures each class's mean place and the direction of its borders, and where the light comes from."""
    step = max(1, max(labels.shape) // SAMPLED_SIDE)
    labels = labels[::step, ::step]
    found = {}
    rows, columns = (np.linspace(-1, 1, side + 2)[1:-1] for side in labels.shape)
    for index in np.unique(labels[labels != VOID]).tolist():
        mask = labels == index
        level = (mask[1:] != mask[:-1]).sum()
        upright = (mask[:, 1:] != mask[:, :-1]).sum()
        found["down", index] = mask.sum(1) @ rows / mask.sum()
        found["across", index] = mask.sum(0) @ columns / mask.sum()
        found["upright", index] = (upright - level) / max(upright + level, 1)
    upper, lower = np.asarray(photo.resize((1, 2), Image.Resampling.BOX).convert("L"), float)[:, 0]
    return found | {("light", 0): 4 * (upper - lower) / max(upper + lower, 1)}


def has_no_up(images: Sequence[Leanings]) -> bool:
    """Returns whether nothing leans the same way in most images. Too few images cannot show that."""
    by_kind = defaultdict(list)
    for image in images:
        for kind, leaning in image.items():
            by_kind[kind].append(leaning)
    return len(images) >= FEWEST_IMAGES and not any(
        _leans(values, is_few=len(images) < 10) for values in by_kind.values() if len(values) >= FEWEST_IMAGES
    )


def has_no_horizon(images: Sequence[Leanings]) -> bool:
    """Returns whether no class keeps to the top or the bottom, and neither does the light."""
    return has_no_up([{key: each[key] for key in each if key[0] in ("down", "light")} for each in images])


def _leans(values: list[float], is_few: bool) -> bool:
    mean = abs(np.mean(values))
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    is_certain = mean > LEAST_T * error and (is_few or len(values) >= 10)
    return bool((mean > LEAST_LEANING and is_certain) or (is_few and mean > 2 * LEAST_LEANING))


def sided_pair(classes: Sequence[str]) -> tuple[str, str] | None:
    """Returns two classes whose names differ only in left and right. A mirror would exchange them."""
    names = {tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name))): name for name in classes}
    for words, name in names.items():
        mirrored = tuple(OTHER_SIDE.get(word, word) for word in words)
        if mirrored != words and mirrored in names:
            return name, names[mirrored]
    return None
