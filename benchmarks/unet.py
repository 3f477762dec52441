"""Trains a segmentation_models_pytorch U-Net on a finished run's data for that run's time, and compares them.

Give it as many cores as the run had. The U-Net has them to itself, whereas the run's time includes Ray's
share, its checkpoints and any validation. It gets the run's bands, pixel size and turns.
"""

import argparse
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from scenelab.models.labels import VOID, scaled_size
from scenelab.models.pixel_sizes import zoom_between
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.evaluate import stored_evaluation
from scenelab.pipeline.recipe import DataConfig, TrainConfig
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.training.batches import Augmenter, epoch_batches
from scenelab.pipeline.training.optimizer import compute_dtype
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Peer:
    encoder: str
    batch_size: int
    crop: int
    lr: float
    cross_entropy: float
    """Its weight beside the Dice loss."""


PEERS = {
    # What that library's CamVid examples use, with Adam and a cosine fall to 1e-5.
    "advised": Peer("tu-resnet34", batch_size=8, crop=320, lr=2e-4, cross_entropy=0),
    # Those are meant for hours on a GPU. This makes more and larger updates in a short time.
    "hurried": Peer("tu-resnet18", batch_size=4, crop=192, lr=1e-3, cross_entropy=1),
}
LAST_RATE = 1e-5
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def normalised(images: np.ndarray) -> Tensor:
    further = images.shape[3] - 3
    mean, std = torch.tensor(IMAGENET_MEAN + (0.5,) * further), torch.tensor(IMAGENET_STD + (0.25,) * further)
    pixels = (torch.tensor(images) / 255 - mean) / std
    return pixels.to(DEVICE).permute(0, 3, 1, 2)


def batches(images: Images, peer: Peer, turns: bool | None) -> Iterator[tuple[Tensor, Tensor]]:
    crop = min(peer.crop, min(images.largest) // 32 * 32)
    for epoch in count():
        augment = Augmenter(images, DataConfig(crop=crop, zoom=(0.67, 1.5), turns=turns), 0, epoch)
        for batch in epoch_batches(len(images), peer.batch_size, 0, epoch):
            photos, labels = map(np.concatenate, zip(*map(augment, batch), strict=True))
            yield normalised(photos), torch.from_numpy(labels).long().to(DEVICE)


def trained_unet(
    images: Images, classes: int, peer: Peer, seconds: float, turns: bool | None
) -> tuple[nn.Module, int]:
    """With the number of its steps."""
    torch.manual_seed(0)
    network = smp.Unet(peer.encoder, classes=classes, in_channels=np.asarray(images[0].picture).shape[2]).to(
        DEVICE, memory_format=torch.channels_last
    )
    optimizer = torch.optim.Adam(network.parameters(), peer.lr, fused=True)
    dice, dtype = smp.losses.DiceLoss("multiclass", ignore_index=VOID), compute_dtype(TrainConfig(), DEVICE)
    feed, started, steps = batches(images, peer, turns), time.monotonic(), 0
    while (share := (time.monotonic() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = (
            LAST_RATE + (peer.lr - LAST_RATE) * (1 + math.cos(math.pi * share)) / 2
        )
        photos, labels = next(feed)
        with torch.autocast(DEVICE.type, dtype, enabled=dtype == torch.bfloat16):
            scores = network(photos).float().contiguous()
        loss = dice(scores, labels)
        if peer.cross_entropy:
            summed = F.cross_entropy(scores, labels, ignore_index=VOID, reduction="sum")
            loss = loss + peer.cross_entropy * summed / labels.numel()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps += 1
    return network.eval(), steps


@torch.inference_mode()
def scored(network: nn.Module, images: Images, classes: list[str]) -> Scores:
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for sample in map(images.__getitem__, range(len(images))):
        zoom = zoom_between(sample.picture.pixel_size, images.levels.pixel_size if images.levels else None)
        height, width = scaled_size(sample.labels.shape, zoom)
        pixels = normalised(np.asarray(sample.picture.resized((height, width)))[None])
        scores = network(F.pad(pixels, (0, -width % 32, 0, -height % 32)))[:, :, :height, :width]
        labels = F.interpolate(scores, sample.labels.shape, mode="bilinear")[0].argmax(0).cpu().numpy()
        confusion += confusion_matrix(sample.labels, labels, len(classes))
    return Scores.from_confusion(confusion, classes)


def row(name: str, scores: Scores, seconds: float) -> str:
    figures = [f"{100 * value:.1f}" for value in scores.summary().values()]
    dice = " / ".join(f"{100 * (entry.dice or 0):.1f}" for entry in scores.classes)
    return f"| {' | '.join([name, *figures, f'{seconds / 60:.1f}', dice])} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of the workspace that has been evaluated on `test`")
    parser.add_argument("--peer", choices=PEERS, default="advised")
    parser.add_argument(
        "--minutes", type=float, help="the U-Net's time, to count the storing of features too"
    )
    arguments, workspace = parser.parse_args(), Workspace.at()
    model = find_model(workspace, arguments.run)
    record = RunRecord.read(RunFolder(workspace.run(arguments.run)).record)
    dataset = Dataset.open(workspace, f"{record.dataset}@{record.dataset_version}")
    ours, seconds = stored_evaluation(workspace, model, dataset, "test"), record.history[-1].elapsed_seconds
    if ours is None or not seconds:
        parser.error(
            f"{arguments.run} has no training time or no evaluation on `test`. Make one with `scenelab run`"
        )
    classes, images = dataset.manifest.classes, dataset.images(record.recipe.data.train_splits).resampled()
    allowed = 60 * arguments.minutes if arguments.minutes else seconds
    unet, steps = trained_unet(
        images, len(classes), PEERS[arguments.peer], allowed, record.settled_recipe().data.turns
    )
    print("| | global accuracy | class accuracy | mean IoU | minutes | Dice |\n|---" + "|---:" * 5 + "|")
    print(row(arguments.run, Scores.from_confusion(ours.total(), classes), seconds))
    print(
        row(
            f"U-Net, {arguments.peer}, {steps} steps",
            scored(unet, dataset.images(["test"]), classes),
            allowed,
        )
    )
