"""Masks in a data set's own values or colours, so that a corrected one drops into its folder."""

import io
from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from scenelab.models.errors import InputError
from scenelab.pipeline.data.mask_style import MaskStyle
from scenelab.pipeline.drafts.base import MARK, Draft, Target, Written


def write(target: Target, drafts: Iterable[Draft], style: MaskStyle) -> Written:
    values = [*map(style.values.get, target.classes), style.void]
    blank = next(value for value in values if value is not None)
    table = np.array([blank if value is None else value for value in values], style.dtype)
    for draft in drafts:
        if lacking := [index for index in np.unique(draft.labels) if values[index] is None]:
            cause = f"no mask shows {[*target.classes, 'void'][lacking[0]]!r}, so it has no value."
            raise InputError("--format source", cause, "choose another --format.")
        picture, name = Image.fromarray(table[draft.labels]), PurePosixPath(draft.name)
        if style.palette:
            picture.putpalette(style.palette)
        path = name.with_name(style.prefix + name.name + style.ending)
        target.add(str(path), marked(picture, path.suffix))
        yield draft


def marked(picture: Image.Image, suffix: str) -> bytes:
    text, encoded = PngInfo(), io.BytesIO()
    text.add_text("Comment", MARK)
    picture.save(encoded, Image.registered_extensions()[suffix.lower()], pnginfo=text, description=MARK)
    return encoded.getvalue()
