"""How a source's masks spell each class. It is read off the masks, so it holds for any layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from scenelab.models.images.labels import VOID
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.tree.name_patterns import Affixes, shared_pattern

LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
Value = int | float | list[int]


class MaskStyle(BaseModel):
    dtype: str
    values: dict[str, Value]
    """The stored value of each class that a mask shows."""
    void: Value | None = None
    palette: list[int] | None = None
    photo_affixes: Affixes = Affixes("", "")
    """Around the part of a photo's name that its mask's shares."""
    affixes: Affixes = Affixes("", ".png")
    exif: str | None = None
    """As in dataset.yaml."""
    merges: bool = False
    """Whether a class, or void, has further values."""

    def mask_name(self, stem: str) -> str:
        return self.affixes.prefix + (self.photo_affixes.core(stem) or stem) + self.affixes.suffix


def mask_style(examples: dict[int, Sample], classes: Sequence[str], merges: bool = False) -> MaskStyle | None:
    """Reads the style off a sample for each class, and VOID. None unless the masks are all of one kind."""
    values: dict[int, Value] = {}
    kinds = set()
    palettes: list[list[int]] = []
    for sample in {id(example): example for example in examples.values()}.values():
        is_one_file = sample.opens_label and not sample.window and not sample.more_labels
        picture = _opened(sample.label) if is_one_file else None
        if not picture:
            return None
        stored = np.asarray(picture)
        labels = sample.read_label(sample.label)
        if stored.shape[:2] != labels.shape:
            return None
        kinds.add((picture.mode, stored.dtype.name))
        palettes.append((picture.getpalette() or []) if picture.mode == "P" else [])
        for index in (index for index, example in examples.items() if example is sample):
            shown = stored[labels == index]
            if not len(shown):  # it is void where the photo has no data
                continue
            found, counts = np.unique(shown[:: 1 + len(shown) // 500], axis=0, return_counts=True)
            values[index] = (found[counts.argmax()] + 0).tolist()  # the commonest, as edges may be smoothed
            merges |= len(found) > 1
    palette = max(palettes, key=len, default=[])
    is_one_kind = len(kinds) == 1 and all(other == palette[: len(other)] for other in palettes)
    if not is_one_kind or len(set(map(str, values.values()))) < len(values):
        return None
    shared = shared_pattern(sample.image.stem, sample.label.stem)
    photo_affixes, mask_affixes = shared or (Affixes("", ""), Affixes("", "_mask"))
    suffix = sample.label.suffix if sample.label.suffix.lower() in LOSSLESS else ".png"
    return MaskStyle(
        dtype=stored.dtype.name,
        values={classes[index]: value for index, value in sorted(values.items()) if index != VOID},
        void=values.get(VOID),
        palette=palette or None,
        photo_affixes=photo_affixes,
        affixes=Affixes(mask_affixes.prefix, mask_affixes.suffix + suffix),
        exif=sample.exif,
        merges=merges,
    )


def _opened(path: Path) -> Image.Image | None:
    try:
        with Image.open(path) as picture:
            return picture.copy()
    except (OSError, ValueError, Image.DecompressionBombError):  # it is no picture, or none that Pillow reads
        return None
