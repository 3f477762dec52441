"""The decoder that takes a backbone's coarse features to a class score for every pixel."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.nn.skips import normalised_convolution
from scenelab.models.nn.symmetry import Symmetry
from scenelab.models.ops.sweep.layer import GatedSweeps

WIDE, NARROW = 48, 16  # channels at strides 8 and 4, and at stride 2
LARGEST_STEP = 16


class GuidedDecoder(nn.Module):
    """The backbone says what is there, and maps of the pixels at strides 4 and 2 say where exactly.

    The features are resampled to meet those maps, so a token may cover any number of pixels. With `sweeps`,
    gated DAG sweeps carry the features at stride 4, and the scores at stride 2, along thin structures.

    Only the tokens, which describe their parts, have a learned deconvolution. At the finer strides one would
    draw a checkerboard wherever two classes are about as likely, and each of its squares would be an object.
    """

    def __init__(self, channels: int, pixel_channels: dict[int, int], classes: int, sweeps: bool) -> None:
        super().__init__()
        self.token_scores = nn.Conv2d(channels, classes, 1)
        self.token_features = nn.Conv2d(channels, WIDE, 1)
        self.token_quarters = _subpixel(channels, WIDE)

        self.pixels8 = _block(pixel_channels[4], WIDE, 3, stride=2)
        self.mix8 = _block(WIDE, WIDE, 3)

        self.pixels4 = _block(pixel_channels[4], WIDE, 1)
        self.mix4 = _block(WIDE, WIDE, 3)
        self.sweeps4 = GatedSweeps(WIDE) if sweeps else None
        self.scores4 = nn.Conv2d(WIDE, classes, 1)

        self.pixels2 = _block(pixel_channels[2], NARROW, 1)
        self.from4 = nn.Conv2d(WIDE, NARROW, 1)
        self.mix2 = _block(NARROW, NARROW, 3)
        self.sweeps2 = GatedSweeps(NARROW) if sweeps else None
        self.scores2 = nn.Conv2d(NARROW, classes, 1)

    def forward(
        self,
        features: Tensor,
        pixels: dict[int, Tensor],
        symmetry: Symmetry,
        step: int = 1,
        start: Sequence[int] = (0, 0),
    ) -> Tensor:
        """Returns [B, classes, H, W]. The `pixels` show the features' picture under `symmetry`.

        With an even `step`, only every such row and column from `start` is computed.
        """
        # A token's channels describe its parts as the backbone saw them, so they are read before the turn.
        coarse_scores = symmetry(self.token_scores(features))
        coarse = symmetry(self.token_features(features))
        quarters = symmetry(self.token_quarters(features))

        at8 = self.pixels8(pixels[4])
        at8 = self.mix8(at8 + _resized(coarse, at8))

        at4 = self.pixels4(pixels[4])
        at4 = at4 + _resized(at8, at4) + _resized(quarters, at4)
        at4 = at4 + self.mix4(at4)
        if self.sweeps4 is not None:
            at4 = at4 + self.sweeps4(at4, at4)
        scores = self.scores4(at4) + _resized(coarse_scores, at4)

        at2 = self.pixels2(pixels[2])
        at2 = at2 + _resized(self.from4(at4), at2)
        at2 = at2 + self.mix2(at2)
        scores = _resized(scores, at2)
        if self.sweeps2 is not None:
            scores = self.sweeps2(scores, at2)
        scores = scores + self.scores2(at2)

        if step == 1:
            return F.interpolate(scores, scale_factor=2, mode="bilinear")
        top, left = start
        quarter = _off_centre(_off_centre(scores, 2, top % 2), 3, left % 2)
        return quarter[:, :, top // 2 :: step // 2, left // 2 :: step // 2]


def _block(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(normalised_convolution(inputs, outputs, side, stride), nn.ReLU(inplace=True))


def _subpixel(inputs: int, outputs: int) -> nn.Sequential:
    """A learned deconvolution of stride 2: each cell predicts its four quarters."""
    return nn.Sequential(nn.Conv2d(inputs, 4 * outputs, 1), nn.PixelShuffle(2))


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")


def _off_centre(maps: Tensor, axis: int, forwards: int) -> Tensor:
    """Interpolates a quarter of a cell along an axis, which gives every other value of a doubling."""
    last = maps.shape[axis] - 1
    if forwards:
        neighbours = maps.narrow(axis, 1, last), maps.narrow(axis, last, 1)
    else:
        neighbours = maps.narrow(axis, 0, 1), maps.narrow(axis, 0, last)
    return maps.lerp(torch.cat(neighbours, axis), 0.25)
