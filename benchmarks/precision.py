"""How many labels a model keeps when its features are stored, or computed, in fewer bits.

Usage: precision.py RUN SPLIT. The run has a frozen transformer, and each image must take one pass.
"""

import sys
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from scenelab.models.images.labels import scaled_size
from scenelab.models.inference.predictor import Predictor
from scenelab.models.model import Model
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.data.datasets import Dataset, LabelledImage
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

IMAGES = 5


def in_int8(maps: Tensor) -> Tensor:
    """With a scale for each channel."""
    step = maps.abs().amax((2, 3), keepdim=True).clamp(min=1e-9) / 127
    return (maps / step).round() * step


STORED: dict[str, Callable[[Tensor], Tensor]] = {
    "float16": lambda maps: maps.half().float(),
    "int8": in_int8,
    "float8": lambda maps: maps.to(torch.float8_e4m3fn).float(),
}


@torch.no_grad()
def agreement(network: LabelingNetwork, rough: LabelingNetwork, sample: LabelledImage, scale: float) -> dict:
    photo = np.asarray(sample.picture)
    seen = np.array(sample.picture.resized(scaled_size(photo.shape[:2], scale)))
    padded = network.padded(torch.tensor(seen).permute(2, 0, 1)[None])
    maps = network.backbone.frozen_maps(padded, None).maps
    ways = {f"stored in {name}": list(map(rounded, maps)) for name, rounded in STORED.items()}
    ways["computed in int8"] = rough.backbone.frozen_maps(padded, None).maps
    exact = Predictor(network, scale).label(photo).labels
    return {
        name: (Predictor(network, scale).label(photo, FrozenMaps(None, own)).labels == exact).mean()
        for name, own in ways.items()
    }


if __name__ == "__main__":
    workspace = Workspace.at()
    model = Model.load(find_model(workspace, sys.argv[1]))
    dataset = Dataset.open(workspace, f"{model.card.dataset}@{model.card.dataset_version}")
    images = dataset.images([sys.argv[2]])
    rough = torch.ao.quantization.quantize_dynamic(deepcopy(model.network), {torch.nn.Linear})
    rows = [
        agreement(model.network, rough, images[int(index)], model.card.recipe.data.scale)
        for index in np.linspace(0, len(images) - 1, IMAGES)
    ]
    for name in rows[0]:
        print(f"{name}: {np.mean([row[name] for row in rows]):.2%} of the labels stay")
