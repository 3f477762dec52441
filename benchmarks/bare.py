"""The floors of commands.py: the library calls that do only a command's unavoidable work, on all cores.

They use scenelab's networks, but check nothing, cannot resume, and write no report.
"""

import json
import multiprocessing
import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from scipy.io import loadmat
from sources import pairs
from torch import Tensor

from scenelab.models.model import Model
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.crf import fitting
from scenelab.models.nn.crf.functions import Mlp
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.compute.this_computer import memory_reused, torch_threads, usable_threads
from scenelab.pipeline.labels.audit import probe

TILE = 500


def decode_and_count(source: str) -> None:
    with multiprocessing.get_context("fork").Pool(usable_threads()) as pool:
        pool.map(_count, pairs(Path(source)))


def _count(pair: tuple[Path, Path]) -> np.ndarray:
    Image.open(pair[0]).load()
    return np.bincount(loadmat(pair[1], variable_names=["S"])["S"].ravel())


def add_counts(dataset: str) -> None:
    shards = Path("workspace/datasets", dataset, "shards").glob("*.parquet")
    columns = [pq.ParquetFile(shard).read(["pixel_counts"])[0].to_pylist() for shard in shards]
    np.concatenate(columns).sum(0)


def label(model: str, photos: str) -> None:
    """Writes each photo's labels as a PNG."""
    network = Model.load(model).network

    def write(photo: Path) -> None:
        Image.fromarray(_labels(network, _pixels(photo))).save(f"out/{photo.stem}.png")

    _on_all_cores(write, sorted(Path(photos).iterdir()))


def label_in_tiles(model: str, photo: str) -> None:
    """The tiles do not overlap, so their seams would show."""
    network, pixels = Model.load(model).network, _pixels(Path(photo))
    labels = np.empty(pixels.shape[2:], np.uint8)

    def fill(corner: tuple[int, ...]) -> None:
        rows, columns = (slice(start, start + TILE) for start in corner)
        labels[rows, columns] = _labels(network, pixels[:, :, rows, columns])

    _on_all_cores(fill, list(product(*(range(0, side, TILE) for side in labels.shape))))
    Image.fromarray(labels).save("out/labels.png")


def score(model: str, source: str) -> None:
    """Counts each test image's pixels by true and predicted class."""
    network = Model.load(model).network

    def confusion(pair: tuple[Path, Path]) -> np.ndarray:
        return np.bincount((256 * _truth(pair[1]).numpy() + _labels(network, _pixels(pair[0]))).ravel())

    _on_all_cores(confusion, _split(source, is_test=True))


def embed(model: str, source: str) -> None:
    """Puts every photo through the backbone."""
    loaded = Model.load(model)
    _on_all_cores(lambda pair: _frozen_maps(loaded, _pixels(pair[0])), pairs(Path(source)))


def audit(model: str, source: str, channels: int = 768, outputs: int = 5 * 33) -> None:
    """Also does the two matrix products of each of the probe's steps, for five folds of 33 classes."""
    embed(model, source)
    cells, weights = torch.rand(probe.BATCH_SIZE, channels), torch.rand(channels, outputs)
    for _ in range(probe.STEPS):
        torch.mm(cells.T, cells @ weights)


def train(model: str, source: str) -> None:
    """Trains the model's network for its epochs, on one crop of each photo, which it holds in memory."""
    loaded = Model.load(model)
    network, config = loaded.network, loaded.card.recipe.train
    samples = _split(source, is_test=False)
    crops = []
    _on_all_cores(lambda pair: crops.append(_crop(loaded, *pair)), samples)
    batches = [crops[start : start + config.batch_size] for start in range(0, len(crops), config.batch_size)]
    optimizer = torch.optim.AdamW(network.train().parameters(), 1e-4, fused=True)
    with memory_reused():
        for batch in batches * config.all_epochs():
            pixels, truth, *maps = map(torch.cat, zip(*batch, strict=True))
            with _autocast(loaded):
                scores = network(pixels, frozen=FrozenMaps(None, maps) if maps else None)
            optimizer.zero_grad()
            F.cross_entropy(scores.float(), truth - 1, ignore_index=-1).backward()
            optimizer.step()


def _crop(model: Model, photo: Path, mask: Path) -> list[Tensor]:
    """Returns the corner of the photo, of its truth, and of what a frozen encoder makes of all of it."""
    recipe, pixels = model.card.recipe, _pixels(photo)
    maps = _frozen_maps(model, pixels).maps if recipe.train.freeze == "encoder" else []
    side = recipe.data.crop or pixels.shape[-1]
    cells = side // model.network.backbone.stride
    corners = [part[..., :side, :side] for part in (pixels, _truth(mask))]
    return [*corners, *(part[..., :cells, :cells] for part in maps)]


def train_and_score(model: str, source: str, runs: int = 1) -> None:
    for _ in range(runs):
        train(model, source)
        score(model, source)


def distill(model: str, source: str) -> None:
    embed(model, source)
    train_and_score(model, source)


def export(model: str) -> None:
    """Only the backbone, at one size: PyTorch's exporter does not know the other layers."""
    backbone = Model.load(model).network.backbone
    torch.onnx.export(backbone, (torch.zeros(1, 3, 240, 240),), "out/backbone.onnx", verbose=False)


def draw(model: str) -> None:
    for name, weights in Model.load(model).network.crf.named_parameters():
        figure = Figure()
        figure.subplots().imshow(torch.atleast_2d(weights.detach()).flatten(1))
        figure.savefig(f"out/{name}.png")


def fit(steps: int) -> None:
    """Fits the poster's perceptron to a Gaussian, and computes it once over the whole square."""
    perceptron = Mlp(2, 1, width=192, waves=192, cycles=(0.5, 80))
    optimizer = torch.optim.Adam(perceptron.parameters(), fused=True)
    with memory_reused():
        for points in 2 * torch.rand(steps, fitting.SAMPLES, 2) - 1:
            optimizer.zero_grad()
            F.mse_loss(perceptron(points), fitting.gaussian(points)).backward()
            optimizer.step()
        with torch.no_grad():
            perceptron(torch.rand(fitting.SIDE**2, 2))


def read_documents(pattern: str) -> None:
    for path in Path().glob(pattern):
        json.loads(path.read_bytes())


def add_sizes(folder: str) -> None:
    sum(os.stat(f"{place}/{name}").st_size for place, _, names in os.walk(folder) for name in names)


def checksum(folder: str) -> None:
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        zlib.crc32(path.read_bytes())


def list_versions() -> None:
    _mlflow().search_model_versions()


def move_alias(model: str) -> None:
    _mlflow().set_registered_model_alias(model, "champion", "1")


def _mlflow():
    from mlflow import MlflowClient

    return MlflowClient(*["sqlite:///workspace/mlflow.db"] * 2)


def _on_all_cores(function: Callable, items: Sequence) -> None:
    """Gives each item one thread, or a single item all."""
    threads = min(usable_threads(), len(items))
    each = usable_threads() // threads
    with (
        memory_reused(),
        torch_threads(each),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(each,)) as pool,
    ):
        for _ in pool.map(function, items):
            pass


def _split(source: str, is_test: bool) -> list[tuple[Path, Path]]:
    test = set(Path(source, "TestSet1.txt").read_text().split())
    return [pair for pair in pairs(Path(source)) if (pair[0].name in test) == is_test]


def _pixels(photo: Path) -> Tensor:
    return torch.from_numpy(np.array(Image.open(photo))).permute(2, 0, 1)[None]


def _truth(mask: Path) -> Tensor:
    return torch.from_numpy(loadmat(mask, variable_names=["S"])["S"].astype(np.int64))[None]


@torch.inference_mode()
def _labels(network: torch.nn.Module, pixels: Tensor) -> np.ndarray:
    return network(pixels)[0].max(0).indices.byte().numpy()


@torch.no_grad()
def _frozen_maps(model: Model, pixels: Tensor) -> FrozenMaps:
    with _autocast(model):
        return model.network.backbone.frozen_maps(model.network.padded(pixels), None)


def _autocast(model: Model) -> torch.autocast:
    dtype = compute_dtype(model.card.recipe.train, torch.device("cpu"))
    return torch.autocast("cpu", dtype, enabled=dtype != torch.float32)
