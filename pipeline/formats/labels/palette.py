"""Colours for classes that come without any."""

import colorsys

from scenelab.models.images.labels import Colour


def distinct_colours(count: int) -> list[Colour]:
    """Hues a golden angle apart, in three shades. None is black, which shows void."""
    shades = ((0.65, 0.9), (0.85, 0.65), (0.4, 0.98))
    colours = (colorsys.hsv_to_rgb((0.58 + i * 0.381966) % 1, *shades[i % 3]) for i in range(count))
    return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in colours]
