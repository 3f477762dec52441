"""Data sets of other sizes, made from SIFT Flow's files."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import loadmat, savemat
from timing import in_new_process

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace

BARCELONA_CLASSES = 170


def pairs(source: Path) -> list[tuple[Path, Path]]:
    labels = {path.stem: path for path in (source / "SemanticLabels").rglob("*.mat")}
    return [(image, labels[image.stem]) for image in sorted((source / "Images").rglob("*.jpg"))]


def copies(source: Path, folder: Path, train: int, test: int, distinct: bool = False) -> Path:
    """So many of its images, spread over its scenes, and repeated if it has too few.

    With `distinct`, no two have the same pixels.
    """
    originals, (images, labels) = pairs(source), _layout(folder, train, test)
    for n in range(train + test):
        image, label = originals[n * len(originals) // min(train + test, len(originals)) % len(originals)]
        if distinct:
            (photo := Image.open(image)).paste("black", (0, 0, 40, 16))  # a white sky would hide the text
            ImageDraw.Draw(photo).text((0, 0), str(n))
            photo.save(images / f"{n:05}.jpg")
        else:
            shutil.copyfile(image, images / f"{n:05}.jpg")
        shutil.copyfile(label, labels / f"{n:05}.mat")
        with (images / f"{n:05}.jpg").open("ab") as file:
            file.write(b"%d" % n)  # after the picture's end, so that no two files are equal
    return folder


def barcelona_shaped(source: Path, folder: Path, train: int, test: int) -> Path:
    """Synthetic: each image has a size of its own, and its classes are shifted to spread over 170."""
    originals, (images, labels), rng = pairs(source), _layout(folder, train, test), np.random.default_rng(0)
    names = np.array([[f"class {n}" for n in range(BARCELONA_CLASSES)]], object)
    for n in range(train + test):
        image, label = originals[n * len(originals) // (train + test)]
        size, values = tuple(rng.integers(200, 641, 2).tolist()), loadmat(label)["S"].astype(np.int32)
        shifted = np.where(values > 0, 1 + (values + 33 * n) % BARCELONA_CLASSES, 0).astype(np.uint8)
        Image.open(image).resize(size).save(images / f"{n:05}.jpg")
        resized = np.asarray(Image.fromarray(shifted).resize(size, Image.Resampling.NEAREST))
        savemat(labels / f"{n:05}.mat", {"S": resized, "names": names}, do_compression=True)
    return folder


def _layout(folder: Path, train: int, test: int) -> tuple[Path, Path]:
    for part in ("Images", "SemanticLabels"):
        (folder / part).mkdir(parents=True)
    (folder / "TestSet1.txt").write_text("".join(f"{n:05}.jpg\n" for n in range(train, train + test)))
    return folder / "Images", folder / "SemanticLabels"


def ingested(workspace: Workspace, source: Path, name: str) -> Dataset:
    """Ingests in another process, so that nothing of it disturbs a measurement in this one."""
    in_new_process(_ingest, workspace, source, name)
    return Dataset.open(workspace, name)


def _ingest(workspace: Workspace, source: Path, name: str) -> None:
    api.ingest(source, name, workspace=workspace, progress=False)
