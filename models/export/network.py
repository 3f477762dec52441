"""The whole of `Model.predict` as an ONNX model.

What depends on the image's size is written by hand around the traced layers: tiles, resizing, padding and
the CRF.
"""

import json

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from scenelab.models.export import crf
from scenelab.models.export.graph import Graph, Value, as_model
from scenelab.models.export.layers import traced_layers
from scenelab.models.export.tiles import in_tiles
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.models.photos import LARGEST_VALUE, USUAL_NO_DATA


@torch.no_grad()
def to_onnx(
    model: Model,
    size: tuple[int, int] | None = None,
    layers: onnx.ModelProto | None = None,
    probabilities: bool = True,
) -> onnx.ModelProto:
    """`image` is [N, H, W, bands]. `labels` is [N, H, W], and `probabilities` [N, classes, H, W].

    It is uint8 for photos of 8 bits. For deeper ones it is float32, and holds their stored values. With a
    `size`, it is one image of that height and width. `layers` take the place of the network's own. Without
    `probabilities`, the memory that it needs beyond a tile's does not grow with the classes.
    """
    g, classes, levels = Graph(), model.network.classes, model.card.levels or Levels()
    traced = layers or traced_layers(model.network)

    def maps_of(g: Graph, tile: Value) -> Value:
        scores = _scores(g, tile, model, traced)
        return (
            g.softmax(scores)
            if probabilities
            else g("Cast", g("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
        )

    if size and size[0] * size[1] <= model.tile_pixels():
        maps = maps_of(g, "image")
    else:
        scale = model.card.recipe["data"]["scale"]
        maps = in_tiles(g, "image", maps_of, classes if probabilities else 1, model.tile_pixels(), scale)
    if probabilities:
        g.rename(g("ArgMax", maps, axis=1, keepdims=0), "labels")
        g.rename(maps, "probabilities")
    else:
        g.rename(g("Cast", g("Squeeze", maps, [1]), to=TensorProto.INT64), "labels")

    kind = TensorProto.FLOAT if levels.full_depth else TensorProto.UINT8
    batch, *sides = (1, *size) if size else ("batch", "height", "width")
    describe = helper.make_tensor_value_info
    outputs = [
        describe("labels", TensorProto.INT64, [batch, *sides]),
        describe("probabilities", TensorProto.FLOAT, [batch, classes, *sides]),
    ][: 1 + probabilities]
    exported = as_model(
        g.finished("scenelab", [describe("image", kind, [batch, *sides, levels.stored_bands])], outputs)
    )
    helper.set_model_props(
        exported, {key: json.dumps(value) for key, value in _facts(model).items() if value}
    )
    return exported


def _facts(model: Model) -> dict[str, object]:
    levels = model.card.levels or Levels()
    return {
        "classes": model.classes,
        "palette": model.card.palette,
        "tile_pixels": model.tile_pixels(),
        "calibration": model.calibration and model.calibration.model_dump(),
        "levels": None if levels.full_depth else levels.deep,
        "bands": levels.bands and levels.bands.names,
        "pixel_size": levels.pixel_size,
    }


def _scores(g: Graph, photo: Value, model: Model, layers: onnx.ModelProto) -> Value:
    """Of one pass."""
    network, scale, levels = model.network, model.card.recipe["data"]["scale"], model.card.levels or Levels()
    original = _scaled(g, g("Cast", g("Transpose", photo, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT), levels)
    image = original if scale == 1 else _resize_photo(g, original, scale, levels.full_depth)
    scores = g.crop(g.call(layers.graph, _normalise_and_pad(g, network, image)), g.size(image))
    if network.crf is not None:
        if network.band_path is not None:
            image = g("Conv", image, network.band_path.colours[:, :, None, None])
        scores = crf.refine(g, network.crf, scores, image)
    return scores if scale == 1 else _resize(g, scores, g.size(original))


def _scaled(g: Graph, values: Value, levels: Levels) -> Value:
    """As `to_picture`, for an array."""
    chosen = g("Gather", values, levels.bands.channels, axis=1) if levels.bands else values
    if not levels.full_depth:
        return chosen
    ranges = levels.bands.ranges if levels.bands else [levels.deep]
    black, white = np.array(ranges, np.float32).T[..., None, None]
    scaled = g("Clip", g("Mul", g("Sub", chosen, black), 255 / (white - black)), 0.0, 255.0)
    is_measured = g("Less", g("Abs", values), LARGEST_VALUE)
    for mark in USUAL_NO_DATA:
        is_measured = g("And", is_measured, g("Not", g("Equal", values, float(mark))))
    if levels.bands:
        is_no_number = g("Or", g("IsNaN", values), g("IsInf", values))
        is_measured = g("And", _in_any_band(g, is_measured), g("Not", _in_any_band(g, is_no_number)))
    return g("Where", is_measured, scaled, 0.0)


def _in_any_band(g: Graph, flags: Value) -> Value:
    return g("Greater", g("ReduceMax", g("Cast", flags, to=TensorProto.FLOAT), [1]), 0.0)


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
