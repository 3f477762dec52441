"""Telling masks from photos by their content, where no name does."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scenelab.pipeline.formats.labels.mask_values import Mask
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.formats.tree import files

MOST_OPENED = 300
MOST_VALUES = 160
LEAST_FLAT = 0.7  # the share of a mask's pixels that equal their neighbour


def likely_masks(paths: Sequence[Path]) -> set[Path]:
    """Files whose paths differ only in their numbers are of one kind, so a few of each kind are opened."""
    for keeps_names in (True, False):
        kinds = defaultdict(list)
        for path in paths:
            if path.suffix.lower() not in files.JPEGS:
                name = path.name if keeps_names else path.suffix
                kinds[re.sub(r"\d+", "0", f"{path.parent}/{name}")].append(path)
        if len(kinds) <= MOST_OPENED:
            break
    opened = list(kinds.values())[:MOST_OPENED]
    return {
        path
        for kind_paths in opened
        if all(map(_is_like_a_mask, {kind_paths[0], kind_paths[-1]}))
        for path in kind_paths
    }


def _is_like_a_mask(path: Path) -> bool:
    try:
        mask = Mask.open(path)
    except Problem:
        return False
    places = mask.places
    if mask.is_lossy or len(mask.counts) > MOST_VALUES or min(places.shape) < 2:
        return False
    return len(mask.counts) <= 8 or bool((places[:, 1:] == places[:, :-1]).mean() > LEAST_FLAT)
