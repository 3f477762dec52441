"""Which class, if any, is only what lies around the objects."""

from collections.abc import Sequence

from scenelab.pipeline.formats.labels.legend import is_background

EVIDENT_SHARE = 0.8  # of the pixels, from which a class is the background
NAMED_SHARE = 0.5  # the same for a class that has that name


def background_of(classes: Sequence[str], pixels: Sequence[int], stated: str | None) -> int | None:
    """Returns the class that dataset.yaml states, or else the one that covers most of the `pixels`."""
    if stated:
        names = [name.casefold() for name in classes]
        return names.index(stated.casefold()) if stated.casefold() in names else None
    if len(classes) < 2:
        return None
    largest = max(range(len(classes)), key=pixels.__getitem__)
    share = NAMED_SHARE if is_background(classes[largest]) else EVIDENT_SHARE
    return largest if pixels[largest] > share * sum(pixels) else None
