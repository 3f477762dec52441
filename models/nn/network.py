"""The full labeling network of section 3.4 and Figure 3."""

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
from scenelab.models.nn.decoder import GuidedDecoder
from scenelab.models.nn.deconvolution import Deconvolution, NoDeconvolution
from scenelab.models.nn.skips import Details, SkipUpsampling
from scenelab.models.nn.symmetry import IDENTITY


class LabelingNetwork(nn.Module):
    """Convolution, context, deconvolution and optionally a CRF, for images of any size."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, classes: int, bands: Bands | None = None) -> None:
        super().__init__()
        self.config, self.classes = config, classes
        self.backbone = build_backbone(config)
        channels = self.backbone.channels
        stride = self.backbone.stride
        has_decoder = config.upsampling != "deconvolution"
        self.context = build_context(config, channels, channels if has_decoder else classes)
        has_shortcut = config.shortcut and config.context != "none" and not has_decoder
        self.shortcut = nn.Conv2d(channels, classes, 1) if has_shortcut else None
        self.details: Details | None = None
        self.skips: SkipUpsampling | None = None
        self.decoder: GuidedDecoder | None = None
        fine: dict[int, int] = {}
        if config.upsampling == "guided":
            self.details = Details(config, stride)
            fine = self.details.channels
            self.decoder = GuidedDecoder(channels, fine, classes, config.sweeps)
        elif config.upsampling == "skips":
            fine = {s: c for s, c in self.backbone.fine.items() if s >= config.finest}
            if not fine and stride > config.finest:  # or its own map is as fine as is asked for
                self.details = Details(config, stride)
                fine = self.details.channels
            finest = min(fine, default=stride)  # the deconvolution needs two pixels for each cell
            is_throughout = config.subpixel and config.subpixel_levels == "all" and finest > 2
            self.skips = SkipUpsampling(
                channels,
                fine,
                classes,
                config.coarse_scores,
                config.skip_channels,
                stride if config.subpixel else None,
                config.sweeps,
                is_throughout,
            )
            stride = finest // 2 if is_throughout else finest
        self.deconvolution = (
            NoDeconvolution()
            if self.decoder
            else Deconvolution(classes, stride, config.deconvolution == "dense")
        )
        self.crf = None if config.crf == "none" else Crf(classes, config.crf, config.potentials)
        self.band_path: BandPath | None = None
        # Last, so that a seed gives the other parts an RGB network's weights.
        if bands and len(bands.channels) > 3:
            targets = fine if self.decoder else fine | {self.backbone.stride: channels}
            self.band_path = BandPath(len(bands.channels), targets)
        self.normalise(bands)
        for part in (self.backbone, self.details, self.skips, self.decoder, self.band_path):
            if part is not None:
                part.to(memory_format=torch.channels_last)

    def normalise(self, bands: Bands | None) -> None:
        """Takes over the statistics of the further bands."""
        for name in ("mean", "std"):
            own = [*getattr(self.backbone, name), *(getattr(bands, name)[3:] if bands else ())]
            self.register_buffer(name, torch.tensor(own).view(-1, 1, 1))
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
        """Of its images. The first three are RGB."""
        return len(self.mean)

    @property
    def sees_pixels(self) -> bool:
        """Whether any part but the backbone does."""
        return any(part is not None for part in (self.details, self.band_path, self.crf))

    def forward(self, images: Tensor, resolution: float = 1.0, frozen: FrozenMaps | None = None) -> Tensor:
        """Images [B, channels, H, W] from 0 to 255 → class scores [B, classes, H, W], before the softmax.

        `resolution` tells the CRF how many times larger than in training the scene appears. With the images'
        `frozen` maps, the backbone's frozen part is not run.
        """
        return self.described(images, resolution, frozen)[0]

    def described(
        self, images: Tensor, resolution: float = 1.0, frozen: FrozenMaps | None = None
    ) -> tuple[Tensor, Tensor]:
        """The class scores, and the backbone's features averaged over each image: [B, channels]."""
        (height, width), padded = images.shape[2:], self.padded(images)
        features, fine = self._pyramid(padded, frozen)
        scores = self.deconvolution(self._head(padded, features, fine, frozen))[:, :, :height, :width]
        if self.crf is not None:
            colours = self.band_path.as_colours(images) if self.band_path else images
            scores = self.crf(scores, colours, resolution)
        return scores, features.detach().mean((2, 3))

    def padded(self, images: Tensor) -> Tensor:
        """Normalised, and extended below and to the right to a size that the backbone takes."""
        multiple = self.backbone.multiple
        below, right = (max(-side % multiple, 2 * multiple - side) for side in images.shape[2:])
        return F.pad(self._normalised(images), (0, right, 0, below))

    def class_scores(self, padded: Tensor, frozen: FrozenMaps | None = None) -> Tensor:
        """Before the CRF, of normalised images at a size that the backbone takes."""
        return self.deconvolution(self.cell_scores(padded, frozen))

    def cell_scores(self, padded: Tensor, frozen: FrozenMaps | None = None) -> Tensor:
        """The same before the deconvolution: one for each square of its stride."""
        return self._head(padded, *self._pyramid(padded, frozen), frozen)

    def _pyramid(self, padded: Tensor, frozen: FrozenMaps | None) -> tuple[Tensor, dict[int, Tensor]]:
        if frozen is not None:
            return self.backbone.pyramid_from(frozen)
        return self.backbone.pyramid(self._rgb(padded))

    def _head(
        self, padded: Tensor, features: Tensor, fine: dict[int, Tensor], frozen: FrozenMaps | None
    ) -> Tensor:
        if self.details is not None:
            fine = self.details(self._rgb(padded))
        if self.band_path is not None and self.decoder is not None:
            fine = self.band_path(padded, fine)
        elif self.band_path is not None:
            fine = self.band_path(padded, fine | {self.backbone.stride: features})
            features = fine.pop(self.backbone.stride)
        context = self.context(features)
        if self.config.upsampling == "deconvolution":  # the context layer gives class scores
            return context if self.shortcut is None else context + self.shortcut(features)
        features = features + context if self.config.shortcut else context
        if self.skips is not None:
            return self.skips(features, fine)
        assert self.decoder is not None
        return self.decoder(features, fine, frozen.symmetry if frozen else IDENTITY)

    def classify_patches(self, patches: Tensor) -> Tensor:
        """The CNN-65 baseline of section 4.1: [B, 3, 65, 65] → the centres' scores [B, classes, 1, 1]."""
        if not isinstance(self.backbone, Cnn65):
            raise TypeError("only the backbone cnn65 classifies patches")
        return self.context(self.backbone.layers(self._rgb(self._normalised(patches))))

    def constrain(self) -> None:
        """Call after each update."""
        if self.config.bounded and isinstance(self.context, DagRnn) and self.context.recurrent.requires_grad:
            self.context.bound()

    def _normalised(self, images: Tensor) -> Tensor:
        """The backbone's frozen part can be given RGB alone."""
        mean, std = self.mean[: images.shape[1]], self.std[: images.shape[1]]
        return ((images / 255 - mean) / std).contiguous(memory_format=torch.channels_last)

    def _rgb(self, images: Tensor) -> Tensor:
        return (
            images if self.band_path is None else images[:, :3].contiguous(memory_format=torch.channels_last)
        )


def overflow_advice(config: ModelConfig) -> str:
    """What to do when this network's numbers stop being finite."""
    if config.context in ("dag4", "dag8") and not config.bounded:
        return (
            "the recurrent matrix W is free, so the DAG-RNN's state can overflow, the sooner the larger the "
            "image. Train with --set model.bounded=true, or with a smaller data.scale."
        )
    return "train with a lower train.lr, and train.head_lr if the head trains first."
