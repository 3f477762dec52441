"""Models with random weights, whose labels vary over a picture."""

import numpy as np
import torch
from PIL import Image

from scenelab.models.images.bands import Bands
from scenelab.models.levels import Levels
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.model import Model
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.recipe import DataConfig, SettledRecipe
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.formats.labels.palette import distinct_colours

SMALL_VIT = {"backbone": "test_vit", "any_size": True}
SMALL_DEFAULT = {f"model.{key}": value for key, value in SMALL_VIT.items()} | {
    "model.pretrained": False,
    "model.detail_backbone": "resnet10t",
    "model.features": 16,
    "model.crf": "none",
    "data.scale": 2,
    "data.crop": 32,
    "train.precision": "float32",
    "train.batch_size": 4,
    "train.frozen_features": "stored",
    "train.frozen_blocks": 4,
    "train.epochs": 2,
    "train.validate_every": 1,
}
"""`default`, which fine-tunes a small transformer on stored features."""


def make_photo(height, width, seed=0):
    rng = np.random.default_rng(seed)
    patches = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((width, height))
    return Image.fromarray((patches + rng.normal(0, 8, (height, width, 3))).clip(0, 255).astype(np.uint8))


def make_model(scale=1, classes=3, levels=None, **settings):
    torch.manual_seed(0)
    config, names = ModelConfig(**{"backbone": "tiny"} | settings), [f"c{i}" for i in range(classes)]
    card = ModelCard(
        recipe=SettledRecipe(model=config, data=DataConfig(scale=scale, crop=None)),
        classes=names,
        palette=distinct_colours(classes),
        normalisation={},
        statistics=ClassStatistics.from_counts(names, range(1, classes + 1)),
        dataset="data",
        dataset_version="0",
        levels=levels,
    )
    network = LabelingNetwork(config.offline(), classes, card.bands).eval()
    for name, parameter in network.named_parameters():
        if name.startswith(("crf.", "band_path.outputs")) or name.endswith("recurrent"):
            parameter.data += 0.02 * torch.randn_like(parameter)
        elif name.endswith("bias"):
            parameter.data.zero_()
    network.constrain()
    return Model(network, card)


def make_levels(count=4, white=255, **more):
    bands = Bands(
        names=[f"b{n}" for n in range(count)],
        channels=list(range(count)),
        ranges=[(0, white)] * count,
        mean=[0.5] * count,
        std=[0.25] * count,
        colours=np.linalg.qr(np.random.default_rng(0).normal(size=(count, count)))[0][:3].tolist(),
    )
    return Levels(bands=bands, deep=None if white == 255 else (0, white), full_depth=white != 255, **more)
