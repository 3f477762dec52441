"""nnU-Net and lightly-train, each trained for a given processor time on some ingested data sets.

Usage: export OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=4294967296
       python benchmarks/peers.py DATASET:SECONDS[:SCALE]... [--peer nnunet] [--split val]

The allocator's settings spare the peers page faults, as scenelab spares itself.
Install them beside scenelab in an environment of their own: pip install nnunetv2==2.8.1 lightly-train==0.18.0

Take the seconds from fields.py, and the scale from that run's `data.scale`. A peer's seconds count its
training steps with their loading and augmentation; start-up, preprocessing and prediction are free. It trains
on `train`, and its last weights are scored at the labels' size. The peer's own output goes to stderr.
"""

import argparse
import contextlib
import importlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from scenelab.models.images.labels import VOID
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.storage.workspace import Workspace

PEERS = {"nnunet": "nnU-Net", "lightly": "lightly-train"}  # each is set up in peer_NAME.py


def examples(dataset: Dataset, split: str, scale: float) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Yields each photo at this scale, with its labels at their full size."""
    images = dataset.images([split])
    for index in range(len(images)):
        sample = images[index]
        size = [round(side * scale) for side in sample.image.size]
        yield sample.image.convert("RGB").resize(size, Image.Resampling.BILINEAR), sample.labels


def training_pairs(dataset: Dataset, scale: float) -> list[tuple[Image.Image, Image.Image]]:
    """Returns the photos and masks of `train`. Void is the value after the last class."""
    pairs = []
    for photo, labels in examples(dataset, "train", scale):
        mask = np.where(labels == VOID, len(dataset.manifest.classes), labels).astype(np.uint8)
        pairs.append((photo, Image.fromarray(mask).resize(photo.size, Image.Resampling.NEAREST)))
    return pairs


def row(peer: str, dataset: Dataset, split: str, seconds: float, scale: float = 1) -> str:
    """Trains and scores one peer, and returns its line of the table."""
    classes = dataset.manifest.classes
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        model = importlib.import_module(f"peer_{peer}").Peer(Path(folder), classes)
        steps, spent = model.train(training_pairs(dataset, scale), seconds)
        for photo, labels in examples(dataset, split, scale):
            scores = F.interpolate(model.scores(photo)[None], labels.shape, mode="bilinear")
            confusion += confusion_matrix(labels, scores[0].numpy().argmax(0), len(classes))
    result = Scores.from_confusion(confusion, classes)
    by_class = ", ".join(f"{100 * entry.iou:.1f}" for entry in result.classes if entry.iou is not None)
    cells = [dataset.name, PEERS[peer], f"{100 * result.mean_iou:.1f}", f"{spent:.0f}", str(steps), by_class]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="DATASET:SECONDS[:SCALE]")
    parser.add_argument("--peer", action="append", choices=PEERS, help="both, if none is named")
    parser.add_argument("--split", default="test", help="choose settings on val")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| data | peer | mean IoU | seconds | steps | IoU by class |\n|---|---|---:|---:|---:|---|")
    for run in arguments.runs:
        name, *numbers = run.split(":")
        dataset = Dataset.open(Workspace.at(), name)
        for peer in arguments.peer or PEERS:
            print(row(peer, dataset, arguments.split, *map(float, numbers)), flush=True)
