"""Rounds the weights and the inputs of an ONNX model's costly layers to 8 bits."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from scenelab.models.labels import scaled_size
from scenelab.models.model import Model
from scenelab.models.pictures import Picture
from scenelab.models.tiling import tiles

CALIBRATED_PIXELS = 1 << 19  # of each photo, as the network sees it


class _Photos(CalibrationDataReader):
    def __init__(self, model: Model, photos: Iterable[Picture], name: str) -> None:
        self._feeds = ({name: _network_input(model, photo)} for photo in photos)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _network_input(model: Model, photo: Picture) -> np.ndarray:
    image = np.asarray(photo.resized(scaled_size((photo.height, photo.width), model.scale_for(photo))))
    parts = tiles(image.shape[0], image.shape[1], CALIBRATED_PIXELS)
    part = torch.tensor(image[parts[len(parts) // 2].seen]).permute(2, 0, 1)[None]
    return model.network.padded(part).contiguous().numpy()


def quantised(layers: onnx.ModelProto, model: Model, photos: Iterable[Picture]) -> onnx.ModelProto:
    """The `traced_layers` of `model`, with the ranges that their inputs have for these photos."""
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(layers, source)
        quantize_static(source, target, _Photos(model, photos, layers.graph.input[0].name), per_channel=True)
        return onnx.load(target)
