"""Backbones from timm: any of its models by name, and the paper's VGG-conv5."""

import difflib
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.errors import InputError, NoWeightsError
from scenelab.models.nn.backbones.base import Backbone, FrozenMaps
from scenelab.models.nn.backbones.stages import cut_into_stages, outputs_of, timm_stages
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.dropout import ByteDropout
from scenelab.models.waiting import waiting


class TimmBackbone(Backbone):
    """The stages at `model.stride` and coarser, each projected to `model.features` channels, and summed."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = create(config.backbone, config, features_only=True)
        card = self.encoder.pretrained_cfg
        info = self.encoder.feature_info
        self.mean, self.std = card["mean"], card["std"]
        # Vision transformers and their like take one size only, so images are resized to it.
        self.input_size = card["input_size"][1:] if card.get("fixed_input_size") else None
        self.channels = config.features
        self.stride = config.stride
        self.multiple = max(32, *info.reduction())
        finest = min(config.stride, max(info.reduction()))
        self.stages = [i for i, reduction in enumerate(info.reduction()) if reduction >= finest]
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(info.channels()[i], self.channels, 1, bias=False), nn.BatchNorm2d(self.channels)
            )
            for i in self.stages
        )
        self._strides = info.reduction()
        skips = range(config.finest, self.stride) if config.upsampling == "skips" else ()
        self._used = [i for i, stride in enumerate(self._strides) if i in self.stages or stride in skips]
        if not self.input_size:
            self.fine = {s: c for s, c in zip(self._strides, info.channels(), strict=True) if s < self.stride}

    def body(self) -> nn.Module:
        return self.encoder

    def early_layers(self, blocks: int) -> list[nn.Module | nn.Parameter]:
        return [*self._chain()[:blocks]]

    def forward(self, images: Tensor) -> Tensor:
        return self.pyramid(images)[0]

    def pyramid(self, images: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        return self._joined(dict(enumerate(self._maps(images))), grid)

    def frozen_maps(self, images: Tensor, blocks: int | None) -> FrozenMaps:
        maps = outputs_of(self._chain()[:blocks], images) if blocks else self._maps(images)
        stored = self._stored(blocks)
        widths = [maps[i].shape[3] * self._strides[i] for i in stored if isinstance(maps[i], Tensor)]
        if widths != [images.shape[3]] * len(stored):
            raise InputError(
                "train.frozen_features",
                "this backbone's feature maps do not line up with the pixels, so they cannot be cropped.",
                "set it to `computed`. For a vision transformer, set model.any_size=true instead.",
            )
        return FrozenMaps(blocks, [maps[i] for i in stored])

    def pyramid_from(self, frozen: FrozenMaps) -> tuple[Tensor, dict[int, Tensor]]:
        stored = self._stored(frozen.blocks)
        maps = dict(zip(stored, frozen.maps, strict=True))
        if frozen.blocks:
            maps |= enumerate(outputs_of(self._chain()[frozen.blocks :], frozen.maps[-1]), frozen.blocks)
        height, width = (side * self._strides[stored[0]] // self.stride for side in frozen.maps[0].shape[2:])
        return self._joined(maps, (height, width))

    def _stored(self, blocks: int | None) -> list[int]:
        """Returns the numbers of the frozen stages whose output the rest of the network takes."""
        last = min(blocks or len(self._strides), len(self._strides)) - 1
        return [*(i for i in self._used if i < last), last]

    def _chain(self) -> nn.Sequential:
        return nn.Sequential() if self.input_size else timm_stages(self.encoder)

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps = self.encoder(resized(images, self.input_size) if self.input_size else images)
        if getattr(self.encoder, "output_fmt", None) == "NHWC":
            maps = [stage.permute(0, 3, 1, 2) for stage in maps]
        return maps

    def _joined(self, maps: dict[int, Tensor], grid: tuple[int, int]) -> tuple[Tensor, dict[int, Tensor]]:
        """Sums the projected `maps`, which are keyed by the number of their stage."""
        projected = [project(maps[i]) for i, project in zip(self.stages, self.projections, strict=True)]
        summed = projected.pop()
        for finer in reversed(projected):
            summed = finer + resized(summed, finer.shape[2:])
        return resized(summed, grid).relu(), {self._strides[i]: stage for i, stage in maps.items()}


class VggConv5(Backbone):
    """VGG-16 through its fifth pooling layer (section 4.2). Each pooling layer ends a stage."""

    channels, stride, multiple = 512, 32, 32

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = create("vgg16.tv_in1k", config, features_only=True, out_indices=(-1,))
        self.dropout = ByteDropout(config.token_dropout)

    def body(self) -> nn.Module:
        return self.encoder

    def early_layers(self, blocks: int) -> list[nn.Module | nn.Parameter]:
        return [*self._chain()[:blocks]]

    def forward(self, images: Tensor) -> Tensor:
        return self.dropout(self.encoder(images)[0])

    def frozen_maps(self, images: Tensor, blocks: int | None) -> FrozenMaps:
        return FrozenMaps(blocks, [self._chain()[:blocks](images)])

    def pyramid_from(self, frozen: FrozenMaps) -> tuple[Tensor, dict[int, Tensor]]:
        (maps,) = frozen.maps
        return self.dropout(self._chain()[frozen.blocks :](maps) if frozen.blocks else maps), {}

    def _chain(self) -> nn.Sequential:
        pools = [name for name, layer in self.encoder.items() if isinstance(layer, nn.MaxPool2d)]
        return cut_into_stages(self.encoder.items(), pools)


def resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, size, mode="bilinear")


def is_registered(function: object, name: str) -> bool:
    """Tells whether timm has this very function under this name, as after `timm.models.register_model`."""
    timm = sys.modules.get("timm")
    return bool(timm and timm.is_model(name) and timm.models.model_entrypoint(name) is function)


def create(name: str, config: ModelConfig, role: str = "", **options: Any) -> Any:
    """Creates one of timm's networks. `role` is the prefix of its keys, as in `detail_weights`."""
    import timm  # takes seconds, and the other backbones do without

    if not timm.is_model(name):
        built_in = [] if role else ["cnn65", "vgg-conv5", "tiny", "dinov2-small"]
        nearest = difflib.get_close_matches(name, [*built_in, *timm.list_models()], 1, 0)
        raise InputError(
            f"model.{role}backbone", f"no backbone is named {name!r}.", f"did you mean {nearest[0]!r}?"
        )
    if config.weights is not None:
        if not Path(config.weights).is_file():
            raise InputError(config.weights, "no such file.", f"correct the path in model.{role}weights.")
        options["pretrained_cfg_overlay"] = {"file": config.weights}
    pretrained = config.pretrained or config.weights is not None
    try:
        with waiting(f"Fetching the weights of {name}") if pretrained else nullcontext():
            return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm passes on whatever the hub client, torch or safetensors raises
        fix = f"choose another model.{role}backbone."
        if pretrained:
            fix = (
                f"give its weights as a local file with --set model.{role}weights=FILE "
                "(see huggingface.co/timm), "
                f"start from random ones with --set model.pretrained=false, or {fix}"
            )
        reason = str(error).strip().partition("\n")[0]
        kind = NoWeightsError if pretrained and config.weights is None else InputError
        raise kind(config.weights or name, f"timm could not load {name} ({reason}).", fix) from error
