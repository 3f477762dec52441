"""Upsampling that joins finer feature maps on the way, for the detail that a coarse map has lost."""

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.backbones.timm_models import create
from scenelab.models.config import ModelConfig
from scenelab.models.errors import InputError

CHANNELS_PER_STRIDE = 16  # so that every level costs the same
MOST_CHANNELS = 128


class Details(nn.Module):
    """The first stages of a small CNN, beside a backbone that has no fine maps of its own."""

    def __init__(self, config: ModelConfig, below: int) -> None:
        super().__init__()
        source = config.model_copy(update={"weights": config.detail_weights})
        every = create(config.detail_backbone, config.offline(), "detail_", features_only=True).feature_info
        stages = [i for i, stride in enumerate(every.reduction()) if config.finest <= stride < below]
        if not stages:
            raise InputError(
                "model.finest",
                f"{config.detail_backbone} has no stage from stride {config.finest} to under {below}.",
                "lower model.finest, or set model.upsampling=deconvolution.",
            )
        self.encoder = create(
            config.detail_backbone, source, "detail_", features_only=True, out_indices=stages
        )
        info = self.encoder.feature_info
        self.channels = dict(zip(info.reduction(), info.channels(), strict=True))

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """By stride."""
        return dict(zip(self.channels, self.encoder(images), strict=True))


class SkipUpsampling(nn.Module):
    """From coarse features to class scores at the finest skip's stride. `skips` holds channels by stride."""

    def __init__(
        self, channels: int, skips: dict[int, int], classes: int, coarse_scores: bool = False
    ) -> None:
        super().__init__()
        self.strides, self.levels = sorted(skips, reverse=True), nn.ModuleList()
        self.coarse_classifier = nn.Conv2d(channels, classes, 1) if coarse_scores else None
        for stride in self.strides:
            # With many classes, a narrow last level could not tell them all apart.
            width = min(MOST_CHANNELS, max(CHANNELS_PER_STRIDE * stride, 16 * -(-classes // 16)))
            self.levels.append(_Level(channels, skips[stride], width))
            channels = width
        self.classifier = nn.Conv2d(channels, classes, 1)

    def forward(self, features: Tensor, skips: dict[int, Tensor]) -> Tensor:
        fine = features
        for stride, level in zip(self.strides, self.levels, strict=True):
            fine = level(fine, skips[stride])
        scores = self.classifier(fine)
        if self.coarse_classifier is None:
            return scores
        return scores + F.interpolate(self.coarse_classifier(features), scores.shape[2:], mode="bilinear")


class _Level(nn.Module):
    def __init__(self, coarse: int, fine: int, width: int) -> None:
        super().__init__()
        self.coarse, self.fine = _normalised(coarse, width, 1), _normalised(fine, width, 1)
        self.mix = _normalised(width, width, 3)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        joined = self.fine(fine) + F.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
        return (joined + self.mix(joined.relu())).relu()


def _normalised(inputs: int, outputs: int, side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False), nn.BatchNorm2d(outputs)
    )
