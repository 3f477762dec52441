"""How often a made validation split parts the exposures of one object, and how evenly it shares out classes.

Usage: python benchmarks/exposures.py SOURCE

SOURCE has the layout `folder`, and names of the form OBJECT-FRAME. Splits and names are hidden.
"""

import random
import shutil
import sys
import tempfile
from pathlib import Path

from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace

DRAWS = 5


def pooled(source: Path, folder: Path, seed: int) -> dict[str, str]:
    """Copies the source under random names, and returns the object that each new name shows."""
    rng, objects = random.Random(seed), {}
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    shutil.copyfile(source / "classes.txt", folder / "classes.txt")
    for photo in sorted(source.glob("images/*/*")):
        name = rng.randbytes(6).hex()
        objects[name] = photo.stem.rpartition("-")[0]
        shutil.copyfile(photo, folder / "images" / f"{name}{photo.suffix}")
        mask = source / "labels" / photo.parent.name / f"{photo.stem}.png"
        shutil.copyfile(mask, folder / "masks" / f"{name}.png")
    return objects


def measure(source: Path, scratch: Path, seed: int) -> str:
    objects, workspace = pooled(source, scratch / "source", seed), Workspace.at(scratch / "workspace")
    ingest(Context(workspace), scratch / "source", "pooled")
    dataset = Dataset.open(workspace, "pooled")
    train, val = (
        [images[n] for n in range(len(images))] for images in map(dataset.images, (["train"], ["val"]))
    )
    trained = {objects[image.id] for image in train}
    parted = sum(objects[image.id] in trained for image in val)
    shares = [
        sum(index in image.labels for image in val) / sum(index in image.labels for image in train + val)
        for index in range(len(dataset.manifest.classes))
    ]
    return (
        f"{parted} of {len(val)} val photos have a twin in train; "
        f"val has {min(shares):.0%} to {max(shares):.0%} of each class's images"
    )


if __name__ == "__main__":
    for seed in range(DRAWS):
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(Path(sys.argv[1]), Path(scratch).resolve(), seed))
