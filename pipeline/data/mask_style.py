"""How a source's masks spell each class. It is read off the masks, so it holds for any layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from scenelab.models.labels import VOID
from scenelab.pipeline.formats.base import Sample

LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
Value = int | float | list[int]


class MaskStyle(BaseModel):
    dtype: str
    values: dict[str, Value]
    """Of each class that some mask shows."""
    void: Value | None = None
    palette: list[int] | None = None
    prefix: str = ""
    """Before the photo's name, in its mask's."""
    ending: str = ".png"


def mask_style(examples: dict[int, Sample], classes: Sequence[str]) -> MaskStyle | None:
    """From a sample that shows each class, and VOID. None unless the labels are pictures of one kind."""
    values, kinds, palette = dict[int, Value](), set(), None
    for sample in {id(own): own for own in examples.values()}.values():
        if sample.more_labels or not sample.opens_label or not (picture := _opened(sample.label)):
            return None
        stored, labels = np.asarray(picture), sample.read_label(sample.label)
        if stored.shape[:2] != labels.shape:
            return None
        kinds.add((picture.mode, stored.dtype.name))
        palette = palette or (picture.getpalette() if picture.mode == "P" else None)
        for index in (index for index, own in examples.items() if own is sample):
            shown = stored[labels == index]
            found, counts = np.unique(shown[:: 1 + len(shown) // 500], axis=0, return_counts=True)
            values[index] = (found[counts.argmax()] + 0).tolist()  # the commonest, as edges may be smoothed
    if len(kinds) != 1 or len(set(map(str, values.values()))) < len(values):
        return None
    prefix, name, ending = sample.label.stem.partition(sample.image.stem)
    suffix = sample.label.suffix if sample.label.suffix.lower() in LOSSLESS else ".png"
    return MaskStyle(
        dtype=stored.dtype.name,
        values={classes[index]: value for index, value in sorted(values.items()) if index != VOID},
        void=values.get(VOID),
        palette=palette,
        prefix=prefix if name else "",
        ending=ending + suffix,
    )


def _opened(path: Path) -> Image.Image | None:
    try:
        with Image.open(path) as picture:
            return picture.copy()
    except (OSError, ValueError, Image.DecompressionBombError):  # it is no picture, or none that Pillow reads
        return None
