"""What masks hold, before it has a meaning, and which pictures look like masks at all."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import MOST_CLASSES
from scenelab.pipeline.formats.description import MaskValue
from scenelab.pipeline.formats.labels.mask_values import DEEP, Mask
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import LARGE_PIXELS, tiff_header, windows, within

MOST_OPENED = 300
MOST_VALUES = 160
LEAST_FLAT = 0.7  # the share of a mask's pixels that equal their neighbour


@dataclass
class Survey:
    """Of one mask."""

    pixels: Counter[MaskValue] = field(default_factory=Counter)
    """The pixels of its commonest values."""
    palette: dict[int, Colour] = field(default_factory=dict)
    """The entries that it uses, if it has a palette."""
    no_data: set[MaskValue] = field(default_factory=set)
    """Those of its values that the file calls no-data."""
    is_lossy: bool = False
    planes: int = 0

    def weighted(self, weights: Colour) -> "Survey":
        """Returns it with each colour as the number that a legend with these `weights` reads."""
        pixels = Counter[MaskValue]()
        for value, count in self.pixels.items():
            pixels[int(np.dot(value, weights)) if isinstance(value, tuple) else value] += count
        return replace(self, pixels=pixels)


def _parts(path: Path) -> Iterator[Mask]:
    """Yields a mask whole, or in tiles if it is large. A fault is reported when its labels are read."""
    header = tiff_header(path)
    is_large = header and header.has_windows and header.size[0] * header.size[1] > LARGE_PIXELS
    for part in map(within, windows(*header.size)) if header and is_large else [nullcontext()]:
        with suppress(Problem):
            with part:
                mask = Mask.open(path, as_planes=True)
            yield mask


def survey(path: Path) -> Survey:
    found = Survey()
    for mask in _parts(path):
        colours = mask.colour_list()
        greys = None if mask.mode == DEEP else mask.greys()
        shown = list[MaskValue](colours)
        if (values := mask.stored if greys is None else greys) is not None:
            values = values // 255 if mask.mode == "1" else values
            shown = [int(value) if value % 1 == 0 else VOID for value in values.tolist()]
        if mask.mode == "P" and greys is None and mask.stored is not None:
            found.palette |= zip(mask.stored.tolist(), colours, strict=True)
        counts = Counter(dict(zip(shown, mask.counts.tolist(), strict=True)))
        found.pixels += dict(counts.most_common(MOST_CLASSES + 1 if mask.mode == DEEP else 256))
        found.no_data |= set() if mask.no_data is None else {shown[mask.no_data]}
        found.is_lossy, found.planes = mask.is_lossy, mask.planes
    return found


def region_shares(path: Path) -> tuple[float, float]:
    """Returns the shares of a mask's values that fill a solid region, and that lie in one piece."""
    from scipy import ndimage

    mask = max(_parts(path), key=lambda part: len(part.counts))
    boxes = enumerate(ndimage.find_objects(mask.places.astype(np.int32) + 1, MOST_VALUES))
    pieces = [ndimage.label(mask.places[box] == place, np.ones((3, 3)))[1] for place, box in boxes if box]
    return float(mask.solid().mean()), pieces.count(1) / len(pieces)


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
    return {path for kind in opened if all(map(is_like_a_mask, {kind[0], kind[-1]})) for path in kind}


def is_like_a_mask(path: Path) -> bool:
    mask = next(_parts(path), None)
    if not mask or mask.is_lossy or len(mask.counts) > MOST_VALUES or min(mask.places.shape) < 2:
        return False
    return len(mask.counts) <= 8 or bool((mask.places[:, 1:] == mask.places[:, :-1]).mean() > LEAST_FLAT)
