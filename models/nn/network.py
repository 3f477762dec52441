"""The full labeling network of section 3.4 and Figure 3."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.images.bands import Bands
from scenelab.models.nn.backbones import build_backbone
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.backbones.cnn65 import Cnn65
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.nn.band_path import BandPath
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.context import DagRnn, build_context
from scenelab.models.nn.crf.layer import Crf
from scenelab.models.nn.decoder import LARGEST_STEP, GuidedDecoder
from scenelab.models.nn.deconvolution import Deconvolution
from scenelab.models.nn.skips import Details, SkipUpsampling
from scenelab.models.nn.symmetry import IDENTITY, Symmetry


class Encoding(NamedTuple):
    """What the layers before the context make of an image."""

    features: Tensor
    """The coarse map, with any further bands added."""
    fine: dict[int, Tensor]
    """Finer maps for the upsampling, by stride."""
    backbone_features: Tensor
    """The coarse map as the backbone gave it."""
    symmetry: Symmetry
    """How the fine maps are turned against stored features."""


class LabelingNetwork(nn.Module):
    """Backbone, context, upsampling and optionally a CRF, for images of any size."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, classes: int, bands: Bands | None = None) -> None:
        """A seed gives the parts their weights in this order. The band path is last, and so changes none."""
        super().__init__()
        self.config = config
        self.classes = classes
        self.backbone = build_backbone(config, len(bands.channels) if bands else 3, classes)
        self._add_context()
        fine_channels = self._add_upsampling()
        self.crf = None if config.crf == "none" else Crf(classes, config.crf, config.potentials)
        self.band_path = self._build_band_path(bands, fine_channels)
        self.normalise(bands)
        for part in (self.backbone, self.details, self.skips, self.decoder, self.band_path):
            if part is not None:
                part.to(memory_format=torch.channels_last)

    def forward(
        self,
        images: Tensor,
        resolution: float = 1.0,
        frozen: FrozenMaps | None = None,
        return_features: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Images [B, channels, H, W] from 0 to 255 → class scores [B, classes, H, W], before the softmax.

        `resolution` tells the CRF how many times larger than in training the scene appears. With the images'
        `frozen` maps, the backbone's frozen part is not run. `return_features` adds the backbone's features,
        averaged over each image.
        """
        height, width = images.shape[2:]
        encoding = self._encode(self.padded(images), frozen)
        context = self._context(encoding.features)
        scores = self._upsample(context, encoding)[:, :, :height, :width]
        if self.crf is not None:
            scores = self.crf(scores, self._colours(images), resolution)
        return (scores, encoding.backbone_features.detach().mean((2, 3))) if return_features else scores

    def pixel_scores(
        self, padded: Tensor, frozen: FrozenMaps | None = None, step: int = 1, start: Sequence[int] = (0, 0)
    ) -> Tensor:
        """Returns the class scores before the CRF, of images that are `padded` already.

        With a `step` up to `largest_step`, only every such row and column from `start` is computed.
        """
        encoding = self._encode(padded, frozen)
        return self._upsample(self._context(encoding.features), encoding, step, start)

    def cell_scores(self, padded: Tensor, frozen: FrozenMaps | None = None) -> Tensor:
        """Returns the class scores that the deconvolution takes, of images that are `padded` already."""
        encoding = self._encode(padded, frozen)
        return self._cells(self._context(encoding.features), encoding)

    def padded(self, images: Tensor) -> Tensor:
        """Normalises images, and extends them below and to the right to a size that the backbone takes."""
        multiple = self.backbone.multiple
        below, right = (max(-side % multiple, 2 * multiple - side) for side in images.shape[2:])
        return F.pad(self._normalised(images), (0, right, 0, below))

    def _encode(self, padded: Tensor, frozen: FrozenMaps | None) -> Encoding:
        """Runs the backbone, and the small CNNs that see the pixels beside it."""
        if frozen is None:
            backbone_features, fine = self.backbone.pyramid(self._rgb(padded))
        else:
            backbone_features, fine = self.backbone.pyramid_from(frozen)
        features = backbone_features
        if self.details is not None:
            fine = self.details(self._rgb(padded))
        if self.band_path is not None and self.decoder is not None:
            fine = self.band_path(padded, fine)
        elif self.band_path is not None:
            fine = self.band_path(padded, fine | {self.backbone.stride: features})
            features = fine.pop(self.backbone.stride)
        return Encoding(features, fine, backbone_features, frozen.symmetry if frozen else IDENTITY)

    def _context(self, features: Tensor) -> Tensor:
        """Returns class scores if a deconvolution follows directly, and else features for the decoder."""
        context = self.context(features)
        if self.config.upsampling == "deconvolution":
            return context if self.shortcut is None else context + self.shortcut(features)
        return features + context if self.config.shortcut else context

    def _upsample(
        self, context: Tensor, encoding: Encoding, step: int = 1, start: Sequence[int] = (0, 0)
    ) -> Tensor:
        """Returns the pixels' class scores."""
        if self.decoder is not None:
            return self.decoder(context, encoding.fine, encoding.symmetry, step, start)
        if self.deconvolution is None:  # the user's network has scored every pixel
            return context[:, :, start[0] :: step, start[1] :: step]
        return self.deconvolution(self._cells(context, encoding), step, start)

    def _cells(self, context: Tensor, encoding: Encoding) -> Tensor:
        return context if self.skips is None else self.skips(context, encoding.fine)

    def normalise(self, bands: Bands | None) -> None:
        """Sets `mean` and `std`: the backbone's for RGB, and the data's for any further bands."""
        for name in ("mean", "std"):
            values = [*getattr(self.backbone, name), *(getattr(bands, name)[3:] if bands else ())]
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1))
        if bands and self.band_path:
            self.band_path.colours = torch.tensor(bands.colours)

    def drop_crf(self) -> None:
        self.crf = None
        self.config = self.config.model_copy(update={"crf": "none"})

    def use_token(self, token: int) -> None:
        """Changes `model.token`, on which no weights depend."""
        self.config = self.config.model_copy(update={"token": token})
        if isinstance(self.backbone, Transformer):
            self.backbone.use_token(token)

    @property
    def channels(self) -> int:
        """The number of input channels. The first three are RGB."""
        return len(self.mean)

    @property
    def cell_stride(self) -> int:
        """The stride of the scores that the deconvolution takes, or 1 without one."""
        return 1 if self.deconvolution is None else self.deconvolution.stride

    @property
    def largest_step(self) -> int:
        """The coarsest grid of pixels that `pixel_scores` can compute."""
        return LARGEST_STEP if self.deconvolution is None else self.deconvolution.largest_step

    @property
    def sees_pixels(self) -> bool:
        """Whether any part but the backbone needs the images."""
        return any(part is not None for part in (self.details, self.band_path, self.crf))

    def classify_patches(self, patches: Tensor) -> Tensor:
        """The CNN-65 baseline of section 4.1: [B, 3, 65, 65] → the centres' scores [B, classes, 1, 1]."""
        if not isinstance(self.backbone, Cnn65):
            raise TypeError("only the backbone cnn65 classifies patches")
        return self.context(self.backbone.layers(self._rgb(self._normalised(patches))))

    def constrain(self) -> None:
        """Clamps the recurrent weights of a bounded DAG-RNN. Call it after each update."""
        if self.config.bounded and isinstance(self.context, DagRnn) and self.context.recurrent.requires_grad:
            self.context.bound()

    def _normalised(self, images: Tensor) -> Tensor:
        """Also takes RGB alone, which is all that the backbone's frozen part needs."""
        mean, std = self.mean[: images.shape[1]], self.std[: images.shape[1]]
        return ((images / 255 - mean) / std).contiguous(memory_format=torch.channels_last)

    def _rgb(self, images: Tensor) -> Tensor:
        return (
            images if self.band_path is None else images[:, :3].contiguous(memory_format=torch.channels_last)
        )

    def _colours(self, images: Tensor) -> Tensor:
        return images[:, :3] if self.band_path is None else self.band_path.as_colours(images)

    def _add_context(self) -> None:
        config, channels = self.config, self.backbone.channels
        gives_scores = config.upsampling == "deconvolution"
        self.context = build_context(config, channels, self.classes if gives_scores else channels)
        has_shortcut = gives_scores and config.shortcut and config.context != "none"
        self.shortcut = nn.Conv2d(channels, self.classes, 1) if has_shortcut else None

    def _add_upsampling(self) -> dict[int, int]:
        """Returns the channels of the fine maps that it takes, by stride."""
        config, backbone = self.config, self.backbone
        self.details: Details | None = None
        self.skips: SkipUpsampling | None = None
        self.decoder: GuidedDecoder | None = None
        self.deconvolution: Deconvolution | None = None
        if config.upsampling == "guided":
            self.details = Details(config, backbone.stride)
            self.decoder = GuidedDecoder(
                backbone.channels, self.details.channels, self.classes, config.sweeps
            )
            return self.details.channels
        fine: dict[int, int] = {}
        if config.upsampling == "skips":
            fine = {stride: width for stride, width in backbone.fine.items() if stride >= config.finest}
            if not fine and backbone.stride > config.finest:  # else its coarse map is fine enough
                self.details = Details(config, backbone.stride)
                fine = self.details.channels
            self.skips = SkipUpsampling(config, backbone.channels, backbone.stride, fine, self.classes)
        stride = backbone.stride if self.skips is None else self.skips.output_stride
        if stride > 1:
            self.deconvolution = Deconvolution(self.classes, stride, config.deconvolution == "dense")
        return fine

    def _build_band_path(self, bands: Bands | None, fine_channels: dict[int, int]) -> BandPath | None:
        if not bands or len(bands.channels) <= 3 or self.config.network:
            return None
        coarse_channels = {} if self.decoder else {self.backbone.stride: self.backbone.channels}
        return BandPath(len(bands.channels), fine_channels | coarse_channels)


def overflow_advice(config: ModelConfig) -> str:
    """Says what to do when this network's numbers stop being finite."""
    if config.context in ("dag4", "dag8") and not config.bounded:
        return (
            "the recurrent matrix W is free, so the DAG-RNN's state can overflow, the sooner the larger the "
            "image. Train with --set model.bounded=true, or with a smaller data.scale."
        )
    return "train with a lower train.lr."
