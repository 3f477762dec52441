"""Upsampling that joins finer feature maps on the way, for the detail that a coarse map has lost."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.errors import InputError
from scenelab.models.nn.backbones.timm_models import create
from scenelab.models.nn.config import ModelConfig
from scenelab.models.ops.sweep.layer import GatedSweeps

MOST_CHANNELS = 128
PLAIN_CHANNELS = {2: 16, 4: 32}  # by stride
LIGHT_CHANNELS = {2: 16, 4: 24, 8: 48}


class Details(nn.Module):
    """The first stages of a small CNN, beside a backbone that has no fine maps of its own."""

    def __init__(self, config: ModelConfig, backbone_stride: int) -> None:
        super().__init__()
        name = config.detail_backbone
        finest, below = (2, 8) if config.upsampling == "guided" else (config.finest, backbone_stride)
        if config.has_built_in_details():
            all_channels = PLAIN_CHANNELS if name == "plain" else LIGHT_CHANNELS
        else:
            info = create(name, config.offline(), "detail_", features_only=True).feature_info
            all_channels = dict(zip(info.reduction(), info.channels(), strict=True))
        self.channels = {stride: width for stride, width in all_channels.items() if finest <= stride < below}
        if config.upsampling == "guided" and set(self.channels) != {2, 4}:
            raise InputError(
                "model.detail_backbone",
                f"{name} lacks a stage at stride 2 or 4, which the guided decoder needs.",
                "choose another, such as plain or resnet18.",
            )
        if not self.channels:
            raise InputError(
                "model.finest",
                f"{name} has no stage from stride {config.finest} to under {below}.",
                "lower model.finest, or set model.upsampling=deconvolution.",
            )
        stages = [number for number, stride in enumerate(all_channels) if stride in self.channels]
        source = config.model_copy(update={"weights": config.detail_weights})
        self.encoder = (
            _Plain(stages, list(all_channels.values()), is_doubled=name == "plain")
            if config.has_built_in_details()
            else create(name, source, "detail_", features_only=True, out_indices=stages)
        )

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Returns the maps by stride."""
        return dict(zip(self.channels, self.encoder(images), strict=True))


class _Plain(nn.Module):
    """One or two untrained convolutions for each stride, at under a tenth of the cost of ResNet-18's."""

    def __init__(self, wanted: list[int], channels: list[int], is_doubled: bool) -> None:
        super().__init__()
        self.wanted = wanted
        widths = [3, *channels][: wanted[-1] + 2]
        self.stages = nn.ModuleList(
            nn.Sequential(
                normalised_convolution(inputs, width, 3, 2),
                nn.ReLU(),
                *((normalised_convolution(width, width, 3), nn.ReLU()) if is_doubled else ()),
            )
            for inputs, width in pairwise(widths)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [maps[1 + number] for number in self.wanted]


class SkipUpsampling(nn.Module):
    """From coarse features to class scores at `output_stride`. `skips` holds the channels by stride.

    With `model.subpixel` the first level also has a sub-pixel convolution. With `model.subpixel_levels: all`
    every level has one, and so do the scores, whose stride it halves. With `model.sweeps`, each skip guides
    gated sweeps: over the class scores at the last level, and the features before.
    """

    def __init__(
        self, config: ModelConfig, channels: int, coarse_stride: int, skips: dict[int, int], classes: int
    ) -> None:
        super().__init__()
        self.strides = sorted(skips, reverse=True)
        finest = min(skips, default=coarse_stride)
        # The deconvolution that follows needs two pixels for each cell.
        is_subpixel_throughout = config.subpixel and config.subpixel_levels == "all" and finest > 2
        self.output_stride = finest // 2 if is_subpixel_throughout else finest

        self.levels = nn.ModuleList()
        self.coarse_classifier = nn.Conv2d(channels, classes, 1) if config.coarse_scores else None
        subpixel_from = coarse_stride if config.subpixel else None
        for stride in self.strides:
            # With many classes, a narrow last level could not tell them all apart.
            width = min(MOST_CHANNELS, max(config.skip_channels * stride, 16 * -(-classes // 16)))
            factor = subpixel_from // stride if subpixel_from else 1
            self.levels.append(_Level(channels, skips[stride], width, factor))
            channels = width
            subpixel_from = stride if is_subpixel_throughout else None
        self.classifier = nn.Conv2d(channels, classes, 1)
        self.sweeps = nn.ModuleList(GatedSweeps(skips[stride]) for stride in self.strides if config.sweeps)
        self.finer: nn.Module | None = None
        if is_subpixel_throughout:
            self.finer = nn.Sequential(nn.Conv2d(channels, 4 * classes, 1), nn.PixelShuffle(2))

    def forward(self, features: Tensor, skips: dict[int, Tensor]) -> Tensor:
        fine = features
        for number, (stride, level) in enumerate(zip(self.strides, self.levels, strict=True)):
            fine = level(fine, skips[stride])
            if number < len(self.sweeps) - 1:
                fine = fine + self.sweeps[number](fine, skips[stride])
        scores = self.classifier(fine)
        if self.coarse_classifier is not None:
            scores = scores + F.interpolate(
                self.coarse_classifier(features), scores.shape[2:], mode="bilinear"
            )
        if self.sweeps:
            scores = self.sweeps[-1](scores, skips[self.strides[-1]])
        if self.finer is not None:
            scores = self.finer(fine) + F.interpolate(scores, scale_factor=2, mode="bilinear")
        return scores


class _Level(nn.Module):
    def __init__(self, coarse: int, fine: int, width: int, factor: int) -> None:
        super().__init__()
        self.coarse = normalised_convolution(coarse, width, 1)
        self.fine = normalised_convolution(fine, width, 1)
        self.mix = normalised_convolution(width, width, 3)
        self.subpixel: nn.Module | None = None
        if factor > 1:
            self.subpixel = nn.Sequential(
                normalised_convolution(coarse, width * factor**2, 1), nn.PixelShuffle(factor)
            )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        joined = self.fine(fine) + F.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
        if self.subpixel is not None:
            joined = joined + self.subpixel(coarse) / 2
        return (joined + self.mix(joined.relu())).relu()


def normalised_convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False), nn.BatchNorm2d(outputs)
    )
