"""Synthetic files in every pixel format, and what `check` and `ingest` make of a source."""

import io
import zlib

import imagecodecs
import numpy as np
import tifffile
from layouts import DRAWN, photo, save
from PIL import Image
from scenes import found, listed

from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.options import SourceOptions
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace

ABC = "a\nb\nc"


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def planar(values, **options):
    return tiff(np.moveaxis(values, 2, 0), planarconfig="separate", **options)


def deep_png(values):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(values, np.uint16)))


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def texture(seed, size=(72, 96)):
    """A photo with detail at every place, and unlike that of any other seed."""
    patches = np.random.default_rng(seed).integers(20, 200, (12, 16, 3), np.uint8)
    return Image.fromarray(patches).resize(size[::-1], Image.Resampling.BICUBIC)


def write_named(root, names, image="images/{}.jpg", mask="masks/{}.png"):
    for name in names:
        save(root, image.format(name), photo(zlib.crc32(str(name).encode())))
        save(root, mask.format(name), DRAWN)
    save(root, "classes.txt", ABC)
    return root


def warnings_of(source):
    """All of them as one text, where there is no error."""
    findings = found(source).values()
    assert not [finding.text() for finding in findings if finding.is_error]
    return "\n".join(f"{case.file}: {case.cause} {case.fix}" for f in findings for case in f.cases)


def errors_of(source):
    errors = [finding for finding in found(source).values() if finding.is_error]
    return "\n".join(f"{case.file}: {case.cause} {case.fix}" for f in errors for case in f.cases)


def splits_of(source):
    """By the photos' names. A validation split that was made counts as train."""
    samples = listed(source).samples
    return {s.image.stem: s.split if s.origin or s.split != "val" else "train" for s in samples}


def ingested(source, name="data", **options):
    workspace = Workspace.at(source.parent / f"{source.name}-workspace")
    ingest(Context(workspace), source, name, SourceOptions(**options))
    return Dataset.open(workspace, name)


def by_id(dataset):
    """Each image, with its split."""
    splits = {split: dataset.images([split]) for split in dataset.sizes()}
    return {images[n].id: (split, images[n]) for split, images in splits.items() for n in range(len(images))}
