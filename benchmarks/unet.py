"""The peer: a segmentation_models_pytorch U-Net on ResNet-18, set up for a short training.

It has ImageNet weights, Dice plus cross-entropy, AdamW with a cosine schedule, and crops of which half lie
over a class that is drawn evenly. It gets the bands and the scale of the run that it is compared with.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.images.labels import VOID, resized_labels, scaled_size
from scenelab.models.images.pixel_sizes import zoom_between
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.train.optimizer import compute_dtype

CROP, BATCH, RATE, WARM_UP_STEPS = 128, 8, 2e-3, 15
ZOOM = 0.8, 1.25
PLACES = 200  # of each class in each image, at which crops may be aimed
DTYPE = compute_dtype(TrainConfig(), torch.device("cpu"))


def normalised(images: np.ndarray) -> Tensor:
    return ((torch.tensor(images) / 255 - 0.45) / 0.225).permute(0, 3, 1, 2)


class Crops:
    """Random crops of images that are held in memory. Without `turns` they are only mirrored."""

    def __init__(self, images: Images, scale: float, turns: bool, seed: int) -> None:
        self.samples = [images[index] for index in range(len(images))]
        self.scale, self.turns, self.rng = scale, turns, np.random.default_rng(seed)
        places = defaultdict(list)
        for sample in self.samples:
            for value in np.unique(sample.labels[sample.labels != VOID]):
                places[value].append((sample, self.rng.choice(np.argwhere(sample.labels == value), PLACES)))
        self.places = list(places.values())

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            photos, labels = map(np.stack, zip(*(self._crop() for _ in range(BATCH)), strict=True))
            gain, offset = torch.randn(2, BATCH, 1, 1, 1)
            yield normalised(photos) * (1 + 0.1 * gain) + 0.15 * offset, torch.from_numpy(labels).long()

    def _crop(self) -> list[np.ndarray]:
        rng = self.rng
        side = CROP / self.scale * rng.uniform(*ZOOM)
        if rng.random() < 0.5:
            showing = self.places[rng.integers(len(self.places))]
            sample, places = showing[rng.integers(len(showing))]
            corner = rng.choice(places) - side * rng.random(2)
        else:
            sample = self.samples[rng.integers(len(self.samples))]
            corner = rng.random(2) * (np.array(sample.labels.shape) - 0.6 * side) - 0.2 * side
        side = int(min(side, *sample.labels.shape))
        top, left = corner.clip(0, np.array(sample.labels.shape) - side).astype(int).tolist()
        photo = sample.picture.resized((CROP, CROP), (left, top, left + side, top + side))
        labels = resized_labels(sample.labels[top : top + side, left : left + side], (CROP, CROP))
        mirror, quarters = rng.choice([1, -1]), rng.integers(4) if self.turns else 0
        return [np.rot90(np.asarray(values)[:, ::mirror], quarters) for values in (photo, labels)]


def new_unet(classes: int, channels: int, pretrained: bool = True) -> nn.Module:
    weights = "imagenet" if pretrained else None
    network = smp.Unet("tu-resnet18", encoder_weights=weights, classes=classes, in_channels=channels)
    return network.to(memory_format=torch.channels_last)


def train_unet(crops: Crops, classes: int, seconds: float) -> nn.Module:
    """Trains for this many seconds of the processor. Loading the images and the weights is free."""
    channels = np.asarray(crops.samples[0].picture).shape[2]
    network = new_unet(classes, channels)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    dice = smp.losses.DiceLoss("multiclass", ignore_index=VOID)
    started = time.process_time()
    for step, (photos, labels) in enumerate(crops, 1):
        if (share := (time.process_time() - started) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = RATE * min(
            step / WARM_UP_STEPS, (1 + math.cos(math.pi * share)) / 2
        )
        with torch.autocast("cpu", DTYPE, enabled=torch.float32 != DTYPE):
            scores = network(photos).float().contiguous()
        loss = dice(scores, labels) + F.cross_entropy(scores, labels, ignore_index=VOID).nan_to_num()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network.eval()


@torch.inference_mode()
def unet_scores(network: nn.Module, sample: LabelledImage, scale: float) -> Tensor:
    """Returns the class scores [classes, H, W] at the size of the labels."""
    height, width = scaled_size(sample.labels.shape, scale)
    pixels = normalised(np.asarray(sample.picture.resized((height, width)))[None])
    with torch.autocast("cpu", DTYPE, enabled=torch.float32 != DTYPE):
        scores = network(F.pad(pixels, (0, -width % 32, 0, -height % 32), "reflect"))
    return F.interpolate(scores[:, :, :height, :width].float(), sample.labels.shape, mode="bilinear")[0]


def score_unet(network: nn.Module, images: Images, classes: list[str], scale: float) -> Scores:
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for sample in map(images.__getitem__, range(len(images))):
        zoom = zoom_between(sample.picture.pixel_size, images.levels.pixel_size if images.levels else None)
        labels = unet_scores(network, sample, zoom * scale).numpy().argmax(0)
        confusion += confusion_matrix(sample.labels, labels, len(classes))
    return Scores.from_confusion(confusion, classes)
