"""Rounds the weights and the inputs of an ONNX model's costly layers to 8 bits."""

import math
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from scenelab.models.errors import InputError
from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.tiling import tiles
from scenelab.models.model import Model

DENSE = "Conv", "MatMul"
LEAST_WEIGHTS = 8192  # smaller and depthwise layers would lose accuracy, and gain no speed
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
    """Rounds the `traced_layers` of `model`, in the ranges that their inputs have for these photos."""
    weights = {tensor.name: math.prod(tensor.dims) for tensor in layers.graph.initializer}
    chosen = [
        node
        for node in layers.graph.node
        if _is_dense(node) and weights.get(node.input[1], 0) >= LEAST_WEIGHTS
    ]
    if not chosen:
        raise InputError(
            "--int8", "no layer of this network is large enough to gain from it.", "leave it out."
        )
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(layers, source)
        quantize_static(
            source,
            target,
            _Photos(model, photos, layers.graph.input[0].name),
            op_types_to_quantize=list(DENSE),
            nodes_to_quantize=[node.name for node in chosen],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            reduce_range=True,  # weights of 7 bits, as the sums would overflow on x86 without VNNI
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        return onnx.load(target)


def _is_dense(node: onnx.NodeProto) -> bool:
    return node.op_type in DENSE and all(entry.i == 1 for entry in node.attribute if entry.name == "group")
