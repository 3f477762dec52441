"""Synthetic photos of metal plates, of which every other one has a pit or a scratch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from PIL import Image, ImageDraw

from scenelab import api

CLASSES = ["sound", "pit", "scratch"]
SETTINGS = {
    "train.epochs": 14,
    "train.validate_every": 99,
    "model.context": "none",
    "model.upsampling": "skips",
}


def draw_plate(rng, label, side):
    """Returns a photo and its mask. Some defects are hardly stronger than the plate's stains."""
    mask = Image.new("L", (side, side))
    x, y = rng.integers(8, side - 8, 2).tolist()
    if label == 1:
        ImageDraw.Draw(mask).circle((x, y), int(rng.integers(3, 6)), fill=label)
    elif label == 2:
        across, down = rng.integers(5, 9, 2) * rng.choice([-1, 1], 2)
        ImageDraw.Draw(mask).line((x - across, y - down, x + across, y + down), fill=label, width=4)
    defect = np.array([0, -1.0, 1.0])[np.asarray(mask)] * rng.uniform(15, 90)
    stains = scipy.ndimage.gaussian_filter(rng.normal(0, 90, (side, side)), 3)
    photo = 128 + stains + scipy.ndimage.gaussian_filter(defect, 0.7) + rng.normal(0, 4, (side, side))
    return Image.fromarray(photo.clip(0, 255).astype(np.uint8)), mask


def write_plates(root, splits, side=40, seed=0):
    rng = np.random.default_rng(seed)
    for split, count in splits.items():
        for number in range(count):
            pictures = draw_plate(rng, [0, 1, 0, 2][number % 4], side)
            for kind, picture in zip(("images", "labels"), pictures, strict=True):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
                picture.save(root / kind / split / f"{split}-{number:03}.png")
    (root / "classes.txt").write_text("\n".join(CLASSES))
    return root


class Factory(NamedTuple):
    """The source `plates`, and a workspace whose run `inspector` has a threshold for 20% misses."""

    folder: Path

    @classmethod
    def set_up(cls, folder):
        factory = cls(folder)
        api.ingest(write_plates(factory.source, {"train": 40, "val": 40, "test": 24}), **factory.place)
        api.train("plates", recipe="demo", name="inspector", settings=SETTINGS, **factory.place)
        api.threshold("inspector", miss_at_most="20%", **factory.place)
        return factory

    @property
    def source(self):
        return self.folder / "plates"

    @property
    def place(self):
        return {"workspace": self.folder / "workspace", "progress": False}

    @property
    def model(self):
        return self.folder / "workspace" / "runs" / "inspector" / "model"

    def photos(self, split="test"):
        return sorted(self.source.glob(f"images/{split}/*"))
