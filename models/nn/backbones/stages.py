"""A CNN as a chain of stages, so that the first ones can be frozen and their output stored."""

from collections.abc import Collection, Iterable
from typing import Any

from torch import Tensor, nn


def cut_into_stages(layers: Iterable[tuple[str, nn.Module]], ends: Collection[str]) -> nn.Sequential:
    """Groups named layers that run one after the other. `ends` names the last layer of each stage.

    Do not keep the result in a module, or its weights would be saved under a second name.
    """
    stages = [nn.Sequential()]
    for name, layer in layers:
        stages[-1].append(layer)
        if name in ends:
            stages.append(nn.Sequential())
    return nn.Sequential(*stages[:-1])


def timm_stages(encoder: Any) -> nn.Sequential:
    """Returns a stage for each map of timm's `features_only` network, or none if its layers are no chain."""
    from timm.models import EfficientNetFeatures, FeatureListNet, MobileNetV3Features

    if type(encoder) is FeatureListNet and encoder.output_fmt == "NCHW":
        return cut_into_stages(encoder.items(), encoder.return_layers)
    if type(encoder) in (EfficientNetFeatures, MobileNetV3Features):
        *stem, blocks = encoder.children()
        layers = [("bn1", nn.Sequential(*stem)), *((f"blocks.{n}", block) for n, block in enumerate(blocks))]
        return cut_into_stages(layers, encoder.feature_info.module_name())
    return nn.Sequential()


def outputs_of(stages: nn.Sequential, maps: Tensor) -> list[Tensor]:
    """Runs the stages, and returns the output of each."""
    return [maps := stage(maps) for stage in stages]
