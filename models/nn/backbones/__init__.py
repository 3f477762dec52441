"""The convolution layers of section 3.4. A new one is a file here and a line in `BACKBONES`."""

from collections.abc import Callable

from scenelab.models.nn.backbones.base import Backbone
from scenelab.models.nn.backbones.cnn65 import Cnn65
from scenelab.models.nn.backbones.dinov2 import SIZES, dinov2
from scenelab.models.nn.backbones.own import OwnBackbone, OwnNetwork
from scenelab.models.nn.backbones.timm_models import TimmBackbone, VggConv5, is_registered
from scenelab.models.nn.backbones.tiny import TinyCnn
from scenelab.models.nn.backbones.transformer import timm_transformer
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.own_parts import imported

BACKBONES: dict[str, Callable[[ModelConfig], Backbone]] = {
    "cnn65": lambda config: Cnn65(),
    "tiny": lambda config: TinyCnn(),
    "vgg-conv5": VggConv5,
    **{f"dinov2-{size}": dinov2 for size in SIZES},
}


def build_backbone(config: ModelConfig, in_channels: int = 3, classes: int = 0) -> Backbone:
    """Builds the backbone of this name. One that is neither the user's nor in the table is timm's."""
    if network := config.part("network"):
        return OwnNetwork(network, config.pretrained, in_channels, classes)
    if own := config.part("backbone"):
        if not is_registered(imported(own), own.name):
            return OwnBackbone(own, config.pretrained)
        config = config.model_copy(update={"backbone": own.name})
    return BACKBONES.get(config.backbone, timm_transformer if config.any_size else TimmBackbone)(config)
