"""The peers of the stages: what one would write without scenelab, around the same network. No Ray."""

import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.io import loadmat
from sources import pairs
from timing import seconds
from torch.utils.data import DataLoader

from scenelab.models.images.labels import VOID
from scenelab.models.model import Model
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.initialization import initial_network


class _Crops(torch.utils.data.Dataset):
    def __init__(self, images: Images, recipe: SettledRecipe) -> None:
        self.images = images
        self.augmenter = Augmenter(images, recipe.data, seed=0)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        (example,) = self.augmenter.examples([index])
        return example.images[0], example.labels[0]


def training_steps(dataset: Dataset, recipe: SettledRecipe) -> Iterator[None]:
    """Trains without end, and yields after each step."""
    network = initial_network(recipe, dataset.manifest.classes)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    crops = _Crops(dataset.images(["train"]), recipe)
    dtype = compute_dtype(recipe.train, torch.device("cpu"))
    loader = DataLoader(crops, recipe.train.batch_size, shuffle=True, num_workers=1, persistent_workers=True)
    while True:
        for images, labels in loader:
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                scores = network(images.permute(0, 3, 1, 2))
            optimizer.zero_grad()
            F.cross_entropy(scores.float(), labels.long(), ignore_index=VOID).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.train.clip)
            optimizer.step()
            network.constrain()
            yield


def forward_passes(model: str, dataset: Dataset) -> float:
    """Images a second, already decoded. The better of one process with two threads and two with one."""
    context, rates = multiprocessing.get_context("spawn"), []
    for processes in (1, 2):
        with context.Manager() as manager, context.Pool(processes) as pool:
            share = partial(_passes, model, dataset, processes, manager.Barrier(processes))
            rates.append(dataset.sizes()["test"] / max(pool.map(share, range(processes))))
    return max(rates)


@torch.inference_mode()
def _passes(model: str, dataset: Dataset, processes: int, ready: Barrier, rank: int) -> float:
    torch.set_num_threads(2 // processes)
    network, images = Model.load(model).network, dataset.images(["test"])
    indices = range(rank, len(images), processes)
    inputs = [torch.tensor(np.array(images[n].image)).permute(2, 0, 1)[None] for n in indices]
    network(inputs[0])
    ready.wait()
    return seconds(lambda: [network(image).shape for image in inputs])


def decode_and_count(source: Path) -> float:
    """Images a second, in a pool of two processes that is already up."""
    with multiprocessing.get_context("fork").Pool(2) as pool:
        started = time.perf_counter()
        counts = pool.map(_count, pairs(source))
        return len(counts) / (time.perf_counter() - started)


def _count(pair: tuple[Path, Path]) -> np.ndarray:
    Image.open(pair[0]).load()
    return np.bincount(loadmat(pair[1])["S"].ravel())
