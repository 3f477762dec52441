"""How many photos `predict` flags as unfamiliar: as they are, spoiled, and from elsewhere.

Usage: drift.py MODEL PHOTOS OTHERS, with a folder of held-out photos and one of another data set's.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from scenelab import api

PHOTOS = 30
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "as they are": lambda photo: photo,
    "at half the brightness": lambda photo: ImageEnhance.Brightness(photo).enhance(0.5),
    "blurred by 2 pixels": lambda photo: photo.filter(ImageFilter.GaussianBlur(2)),
}


def evenly_spaced(folder: str) -> list[Image.Image]:
    files = sorted(Path(folder).glob("*.jpg"))
    return [Image.open(files[index]) for index in np.linspace(0, len(files) - 1, PHOTOS).astype(int)]


def row(model: str, title: str, photos: list[Image.Image]) -> str:
    with tempfile.TemporaryDirectory() as given, tempfile.TemporaryDirectory() as out:
        for number, photo in enumerate(photos):
            photo.save(Path(given, f"{number}.png"))
        trusts = api.predict(model, given, out, progress=False).trust.values()
    reasons = Counter(trust.unfamiliar for trust in trusts if trust.unfamiliar)
    named = ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
    return f"| {title} | {reasons.total()} of {len(photos)} | {named} |"


if __name__ == "__main__":
    model, held_out, others = sys.argv[1], *map(evenly_spaced, sys.argv[2:])
    print("| photos | flagged | as |\n|---|---:|---|")
    for title, change in CHANGES.items():
        print(row(model, title, list(map(change, held_out))), flush=True)
    print(row(model, "of the other data set", others))
