"""Backbones from timm: any of its models by name, and the paper's VGG-conv5."""

import difflib
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.backbones.base import Backbone
from scenelab.models.config import ModelConfig
from scenelab.models.errors import InputError, NoWeightsError


class TimmBackbone(Backbone):
    """The stages at `model.stride` and coarser, each projected to `model.features` channels, and summed."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = _create(config.backbone, config)
        card, info = self.encoder.pretrained_cfg, self.encoder.feature_info
        self.mean, self.std = card["mean"], card["std"]
        # Vision transformers and their like take one size only, so images are resized to it.
        self.input_size = card["input_size"][1:] if card.get("fixed_input_size") else None
        self.channels, self.stride = config.features, config.stride
        self.multiple = max(32, *info.reduction())
        finest = min(config.stride, max(info.reduction()))
        self.stages = [i for i, reduction in enumerate(info.reduction()) if reduction >= finest]
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(info.channels()[i], self.channels, 1, bias=False), nn.BatchNorm2d(self.channels)
            )
            for i in self.stages
        )

    def body(self) -> nn.Module:
        return self.encoder

    def forward(self, images: Tensor) -> Tensor:
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        maps = self.encoder(_resized(images, self.input_size) if self.input_size else images)
        if getattr(self.encoder, "output_fmt", None) == "NHWC":
            maps = [stage.permute(0, 3, 1, 2) for stage in maps]
        projected = [project(maps[i]) for i, project in zip(self.stages, self.projections, strict=True)]
        summed = projected.pop()
        for finer in reversed(projected):
            summed = finer + _resized(summed, finer.shape[2:])
        return _resized(summed, grid).relu()


class VggConv5(Backbone):
    """VGG-16 through its fifth pooling layer (section 4.2)."""

    channels, stride, multiple = 512, 32, 32

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = _create("vgg16.tv_in1k", config, out_indices=(-1,))

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images)[0]


def _resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, size, mode="bilinear")


def _create(name: str, config: ModelConfig, **options: Any) -> Any:
    import timm  # takes seconds, and the other backbones do without

    if not timm.is_model(name):
        nearest = difflib.get_close_matches(name, ["cnn65", "vgg-conv5", "tiny", *timm.list_models()], 1, 0)
        raise InputError("model.backbone", f"no backbone is named {name!r}.", f"did you mean {nearest[0]!r}?")
    if config.weights is not None:
        if not Path(config.weights).is_file():
            raise InputError(config.weights, "no such file.", "correct the path in model.weights.")
        options["pretrained_cfg_overlay"] = {"file": config.weights}
    pretrained = config.pretrained or config.weights is not None
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **options)
    except Exception as error:  # timm passes on whatever the hub client, torch or safetensors raises
        fix = "choose another model.backbone."
        if pretrained:
            fix = (
                f"give its weights as a local file with --set model.weights=FILE (see huggingface.co/timm), "
                f"start from random ones with --set model.pretrained=false, or {fix}"
            )
        reason = str(error).strip().partition("\n")[0]
        kind = NoWeightsError if pretrained and config.weights is None else InputError
        raise kind(config.weights or name, f"timm could not load {name} ({reason}).", fix) from error
