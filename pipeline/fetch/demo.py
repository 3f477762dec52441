"""Synthetic scenes in which sand and road look alike, as in the paper's Figure 1.

The ground is sand below a sea and road below buildings. Its colour and texture are drawn in the same
way for both, and a hedge hides the join, so only distant context tells them apart.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("sky", "sea", "building", "hedge", "sand", "road", "sun", "ball")
SKY, SEA, BUILDING, HEDGE, SAND, ROAD, SUN, BALL = range(8)
SIZE = 96
SPLITS = {"train": 240, "val": 24, "test": 60}

_GROUND = (176, 164, 140)
_COLOURS = np.array(
    [
        (160, 200, 240),
        (30, 90, 160),
        (150, 80, 70),
        (50, 120, 50),
        _GROUND,
        _GROUND,
        (250, 225, 90),
        (225, 50, 130),
    ]
)


def write_demo(folder: Path) -> None:
    """Writes the scenes in the layout `folder`. They are the same every time."""
    rng = np.random.default_rng(0)
    for split, count in SPLITS.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(count):
            labels = _layout(rng, beach=number % 2 == 0)
            labels.save(folder / "labels" / split / f"{number:03}.png")
            _render(rng, np.asarray(labels)).save(folder / "images" / split / f"{number:03}.png")
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")


def _layout(rng: np.random.Generator, beach: bool) -> Image.Image:
    def between(low: int, high: int) -> int:
        return int(rng.integers(low, high + 1))

    labels = Image.new("L", (SIZE, SIZE), SKY)
    draw = ImageDraw.Draw(labels)
    draw.circle((between(8, SIZE - 8), between(6, 10)), between(4, 6), SUN)
    horizon = between(20, 26)
    hedge = between(38, 42)
    ground = between(54, 58)
    if beach:
        draw.rectangle((0, horizon, SIZE, SIZE), SEA)
    else:
        left = 0
        while left < SIZE:
            right = left + between(12, 24)
            draw.rectangle((left, horizon + between(-6, 6), right, SIZE), BUILDING)
            left = right
    draw.rectangle((0, hedge, SIZE, SIZE), HEDGE)
    draw.rectangle((0, ground, SIZE, SIZE), SAND if beach else ROAD)
    draw.circle((between(8, SIZE - 8), between(68, SIZE - 8)), between(4, 7), BALL)
    return labels


def _render(rng: np.random.Generator, labels: np.ndarray) -> Image.Image:
    tints = rng.normal(0, 7, _COLOURS.shape)
    pixels = (_COLOURS + tints)[labels] + rng.normal(0, 8, (SIZE, SIZE, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
