"""Released names from `pipeline/formats/`."""

from scenelab.pipeline.formats.description import MaskValue, parse_value, value_text

Ink, parse_ink = MaskValue, parse_value


def ink_text(ink: MaskValue) -> str:
    return value_text(ink)
