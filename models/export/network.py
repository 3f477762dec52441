"""The whole of `Model.predict` as an ONNX model with free batch, height and width.

PyTorch's exporter traces the layers. What depends on the image's size is written by hand around them:
resizing, padding, the scan's loop and the CRF.
"""

import json
from collections.abc import Callable

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from scenelab.models.export import crf, scan
from scenelab.models.export.graph import OPSET, Graph, Value
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.models.scan.op import ONNX_DOMAIN

TRACED_CELLS = 3, 5  # multiples of the backbone's `multiple`, each way
WRITTEN_BY_HAND: dict[str, Callable[..., Value]] = {"DagScan": scan.dag_scan, "GatedSweep": scan.gated_sweep}


@torch.no_grad()
def to_onnx(model: Model) -> onnx.ModelProto:
    """`image` is [N, H, W, bands]. `labels` is [N, H, W], and `probabilities` [N, classes, H, W].

    It is uint8 for photos of 8 bits. For deeper ones it is float32, and holds their stored values.
    """
    network, scale, g = model.network, model.card.recipe["data"]["scale"], Graph()
    traced = _trace(network)
    levels = model.card.levels or Levels()
    original = _scaled(g, g("Transpose", g("Cast", "image", to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), levels)
    image = original if scale == 1 else _resize_photo(g, original, scale, levels.full_depth)
    scores = g.crop(_inline(g, traced, _normalise_and_pad(g, network, image)), g.size(image))
    if network.crf is not None:
        if network.band_path is not None:
            image = g("Conv", image, network.band_path.colours[:, :, None, None])
        scores = crf.refine(g, network.crf, scores, image)
    if scale != 1:
        scores = _resize(g, scores, g.size(original))
    g.rename(g("ArgMax", scores, axis=1, keepdims=0), "labels")
    g.rename(g("Softmax", scores, axis=1), "probabilities")

    kind = TensorProto.FLOAT if levels.full_depth else TensorProto.UINT8
    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        g.nodes,
        "scenelab",
        [describe("image", kind, ["batch", "height", "width", levels.stored_bands])],
        [
            describe("labels", TensorProto.INT64, ["batch", "height", "width"]),
            describe("probabilities", TensorProto.FLOAT, ["batch", network.classes, "height", "width"]),
        ],
        traced.graph.initializer,
    )
    exported = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="scenelab"
    )
    helper.set_model_props(
        exported, {key: json.dumps(getattr(model.card, key)) for key in ("classes", "palette")}
    )
    return exported


class _Layers(nn.Module):
    def __init__(self, network: LabelingNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, padded: Tensor) -> Tensor:
        return self.network.class_scores(padded)


def _trace(network: LabelingNetwork) -> onnx.ModelProto:
    multiple = network.backbone.multiple
    example = torch.zeros(2, network.channels, *(multiple * cells for cells in TRACED_CELLS))
    rows, columns = (multiple * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    program = torch.onnx.export(
        _Layers(network).eval(),
        (example,),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC, 2: rows, 3: columns},),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def _inline(g: Graph, traced: onnx.ModelProto, padded: Value) -> Value:
    g.rename(padded, traced.graph.input[0].name)
    for node in traced.graph.node:
        if node.domain == ONNX_DOMAIN:
            settings = {attribute.name: attribute.i for attribute in node.attribute}
            g.rename(WRITTEN_BY_HAND[node.op_type](g, *node.input, **settings), node.output[0])
        else:
            del node.metadata_props[:]  # tracebacks, with this computer's paths
            g.nodes.append(node)
    return traced.graph.output[0].name


def _scaled(g: Graph, values: Value, levels: Levels) -> Value:
    """As `to_picture`, for a photo in which all was measured."""
    if levels.bands:
        values = g("Gather", values, levels.bands.channels, axis=1)
    if not levels.full_depth:
        return values
    ranges = levels.bands.ranges if levels.bands else [levels.deep]
    black, white = np.array(ranges, np.float32).T[..., None, None]
    return g("Clip", g("Mul", g("Sub", values, black), 255 / (white - black)), 0.0, 255.0)


def _normalise_and_pad(g: Graph, network: LabelingNetwork, image: Value) -> Value:
    multiple, size = network.backbone.multiple, g.size(image)
    whole = g("Max", g("Mul", g("Div", g("Add", size, multiple - 1), multiple), multiple), 2 * multiple)
    normalised = g("Div", g("Sub", g("Div", image, 255.0), network.mean), network.std)
    return g.pad(normalised, [0, 0], g("Sub", whole, size))


def _resize(g: Graph, maps: Value, size: Value, antialias: int = 0) -> Value:
    shape = g.concat(g("Shape", maps, end=2), size)
    return g("Resize", maps, "", "", shape, mode="linear", antialias=antialias, exclude_outside=antialias)


def _resize_photo(g: Graph, image: Value, scale: float, is_deep: bool) -> Value:
    """As Pillow does it: across, then down, and with 8 bits each time to whole levels."""
    size = g.size(image)
    exact = g("Mul", g("Cast", size, to=TensorProto.DOUBLE), np.array(scale, np.float64))
    target = g("Max", g("Cast", g("Round", exact), to=TensorProto.INT64), 1)
    for step in (g("Where", np.array([True, False]), size, target), target):
        image = _resize(g, image, step, antialias=1)
        image = image if is_deep else g("Floor", g("Add", image, 0.5))
    return image
