"""Masks in a data set's own values or colours, so that a corrected one drops into its folder."""

import io
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.models.images.rasters import turn
from scenelab.pipeline.data.mask_style import MaskStyle
from scenelab.pipeline.data.prediction_files import Note, noted, tag
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.windows import TIFFS
from scenelab.pipeline.predict.drafts.base import MARK, Draft, Target, Written

DRAFT_NOTE = Note("draft", "draft", "draft")


def write(target: Target, drafts: Iterable[Draft], style: MaskStyle) -> Written:
    values = [*map(style.values.get, target.classes), style.void]
    blank = next(value for value in values if value is not None)
    table = np.array([blank if value is None else value for value in values], style.dtype)
    for draft in drafts:
        # Where no mask shows void, it comes from the photo's missing data, and is void under any value.
        if lacking := [index for index in np.setdiff1d(draft.labels, [VOID]) if values[index] is None]:
            cause = f"no mask shows {target.classes[lacking[0]]!r}, so it has no value."
            raise InputError("--format source", cause, "choose another --format.")
        labels = draft.labels
        if style.exif == "ignored":  # as the photo is stored, and not as it is shown
            orientation = open_raster(Path(draft.name), draft.photo).orientation
            labels = turn(labels, {6: 8, 8: 6}.get(orientation, orientation))
        picture = Image.fromarray(table[labels])
        if style.palette:
            picture.putpalette(style.palette)
        name = PurePosixPath(draft.name)
        path = name.with_name(style.mask_name(name.name))
        target.add(str(path), marked(picture, path.suffix))
        if path.suffix.lower() in TIFFS:
            _note_tiff(target.folder / path)
        yield draft


def _note_tiff(path: Path) -> None:
    import rasterio

    with rasterio.open(path, "r+", driver="GTiff") as file:
        tag(file, DRAFT_NOTE)


def marked(picture: Image.Image, suffix: str) -> bytes:
    """Encodes a mask with the notes that say that a model labelled it."""
    text = noted(picture, DRAFT_NOTE)
    text.add_text("Comment", MARK)
    encoded = io.BytesIO()
    picture.save(encoded, Image.registered_extensions()[suffix.lower()], pnginfo=text, description=MARK)
    return encoded.getvalue()
