"""The convolution layers of section 3.4. A new one is a file here and a line in `BACKBONES`."""

from collections.abc import Callable

from scenelab.models.nn.backbones.base import Backbone
from scenelab.models.nn.backbones.cnn65 import Cnn65
from scenelab.models.nn.backbones.dinov2 import SIZES, dinov2
from scenelab.models.nn.backbones.timm_models import TimmBackbone, VggConv5
from scenelab.models.nn.backbones.tiny import TinyCnn
from scenelab.models.nn.backbones.transformer import timm_transformer
from scenelab.models.nn.config import ModelConfig

BACKBONES: dict[str, Callable[[ModelConfig], Backbone]] = {
    "cnn65": lambda config: Cnn65(),
    "tiny": lambda config: TinyCnn(),
    "vgg-conv5": VggConv5,
    **{f"dinov2-{size}": dinov2 for size in SIZES},
}


def build_backbone(config: ModelConfig) -> Backbone:
    """Builds the backbone of this name. A name that is not in the table is timm's."""
    return BACKBONES.get(config.backbone, timm_transformer if config.any_size else TimmBackbone)(config)
