"""Released names from `pipeline/formats/`."""

from pathlib import Path

from PIL import Image

from scenelab.pipeline.formats.decoding import decoding, open_label
from scenelab.pipeline.formats.description import MaskValue, parse_value, value_text

Ink, parse_ink = MaskValue, parse_value


def ink_text(ink: MaskValue) -> str:
    return value_text(ink)


def open_mask(path: Path) -> Image.Image:
    """Upright, and in the mode in which it was saved."""
    with decoding(path):
        content = open_label(path).content
        return content if isinstance(content, Image.Image) else Image.fromarray(content)
