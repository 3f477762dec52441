"""The whole of `Model.predict` as an ONNX model.

What depends on the image's size is written by hand around the traced layers: tiles, resizing, padding and
the CRF.
"""

import json

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from scenelab.models.images.labels import no_data_label
from scenelab.models.images.pixel_sizes import MOST_ZOOM, TOLERANCE
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.onnx import crf, verdicts
from scenelab.models.onnx.graph import Graph, Value, as_model
from scenelab.models.onnx.layers import traced_layers
from scenelab.models.onnx.tiles import in_tiles, tile_pixels
from scenelab.models.photos import LARGEST_VALUE, USUAL_NO_DATA


@torch.no_grad()
def to_onnx(
    model: Model,
    size: tuple[int, int] | None = None,
    layers: onnx.ModelProto | None = None,
    probabilities: bool = True,
) -> onnx.ModelProto:
    """Builds a graph from `image` [N, H, W, bands] to `labels` [N, H, W] and `probabilities` [N, C, H, W].

    The image is uint8 for photos of 8 bits. For deeper ones it is float32, and holds their stored values.
    With a `size`, it is one image of that height and width. `layers` replace the network's `traced_layers`.
    Without `probabilities`, the memory beyond a tile's does not grow with the classes.

    A model with an operating point also gives `pixel_scores` [N, H, W], `score` [N] and `flagged` [N].
    The inputs `no_data` and `pixel_size` have the model's own values as their defaults.
    """
    g = Graph()
    classes = model.network.classes
    levels = model.card.levels or Levels()
    batch, *sides = (1, *size) if size else ("batch", "height", "width")
    describe = helper.make_tensor_value_info

    image_type = TensorProto.FLOAT if levels.full_depth else TensorProto.UINT8
    inputs = [describe("image", image_type, [batch, *sides, levels.stored_bands])]
    if takes_no_data(levels):
        no_data = np.float32(np.nan if levels.no_data is None else levels.no_data)
        inputs.append(g.optional_input("no_data", no_data))
    if levels.pixel_size:
        inputs.append(g.optional_input("pixel_size", np.float64(levels.pixel_size)))

    maps = _label_tiles(g, model, layers or traced_layers(model.network), size, probabilities)
    has_data = g("Squeeze", _has_data(g, _planes(g, "image"), levels), [1]) if takes_no_data(levels) else None
    outputs = [describe("labels", TensorProto.INT64, [batch, *sides])]
    if model.operating_point:
        scores = g("Gather", maps, -1, axis=1)
        maps = g("Slice", maps, [0], [-1], [1])
    if probabilities:
        labels = g("ArgMax", maps, axis=1, keepdims=0)
        g.rename(maps, "probabilities")
        outputs.append(describe("probabilities", TensorProto.FLOAT, [batch, classes, *sides]))
    else:
        labels = g("Cast", g("Squeeze", maps, [1]), to=TensorProto.INT64)
    if has_data:
        labels = g("Where", has_data, labels, no_data_label(classes))
    g.rename(labels, "labels")
    if point := model.operating_point:
        scores = g("Where", has_data, scores, 0.0) if has_data else scores
        score, is_flagged = verdicts.verdicts(g, scores, point.threshold)
        for value, name, kind, shape in (
            (scores, "pixel_scores", TensorProto.FLOAT, [batch, *sides]),
            (score, "score", TensorProto.FLOAT, [batch]),
            (is_flagged, "flagged", TensorProto.BOOL, [batch]),
        ):
            g.rename(value, name)
            outputs.append(describe(name, kind, shape))

    exported = as_model(g.finished("scenelab", inputs, outputs))
    helper.set_model_props(
        exported, {key: json.dumps(value) for key, value in _metadata(model).items() if value}
    )
    return exported


def takes_no_data(levels: Levels) -> bool:
    """Whether the graph has the input `no_data`. Ordinary photos and rounded values have no such value."""
    if levels.deep:
        return levels.full_depth
    return bool(levels.bands or levels.pixel_size) or levels.no_data is not None


def _label_tiles(
    g: Graph, model: Model, layers: onnx.ModelProto, size: tuple[int, int] | None, probabilities: bool
) -> Value:
    """Returns the input's probabilities [N, classes, H, W], or else its labels as floats [N, 1, H, W].

    With an operating point, the pixel scores follow as a last channel.
    """
    point = model.operating_point
    pixel_size = model.card.pixel_size
    scale = g.constant(np.float64(model.training_scale))
    if pixel_size:
        scale = g("Mul", scale, _zoom(g, pixel_size))
    is_resized = pixel_size or model.training_scale != 1

    def maps_of(g: Graph, tile: Value) -> Value:
        scores = _scores(g, tile, model, layers, scale if is_resized else None)
        maps = (
            g.softmax(scores)
            if probabilities
            else g("Cast", g("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
        )
        if point is None:
            return maps
        softmax = maps if probabilities else g.softmax(scores)
        return g.concat(maps, verdicts.pixel_scores(g, softmax, point.background, model.calibration), axis=1)

    if size and size[0] * size[1] <= model.tile_pixels() and not pixel_size:
        return maps_of(g, "image")
    channels = (model.network.classes if probabilities else 1) + bool(point)
    return in_tiles(g, "image", maps_of, channels, tile_pixels(g, model, scale), scale)


def _metadata(model: Model) -> dict[str, object]:
    levels = model.card.levels or Levels()
    return {
        "classes": model.classes,
        "palette": model.card.palette,
        "tile_pixels": model.tile_pixels(),
        "calibration": model.calibration and model.calibration.model_dump(),
        "operating_point": model.operating_point and model.operating_point.model_dump(),
        "levels": None if levels.full_depth else levels.deep,
        "bands": levels.bands and levels.bands.names,
        "pixel_size": levels.pixel_size,
    }


def _zoom(g: Graph, usual: float) -> Value:
    """As `zoom_between`, for the input `pixel_size`. One that is 0 or NaN is unknown."""
    ratio = g("Div", "pixel_size", np.float64(usual))

    def differs_by(factor: float) -> Value:
        is_finer = g("And", g("Less", ratio, np.float64(1 / factor)), g("Greater", ratio, np.float64(0)))
        return g("Or", is_finer, g("Greater", ratio, np.float64(factor)))

    zoom = g("Reshape", g("Where", differs_by(TOLERANCE), ratio, np.float64(1)), [1])
    # ONNX cannot raise. An index that is out of range stops the run, and the error gives this node's name.
    refusal = f"pixel_size is in metres, and must be within {MOST_ZOOM} times {usual:g}"
    return g("Gather", zoom, g("Cast", differs_by(MOST_ZOOM), to=TensorProto.INT64), name=refusal)


def _planes(g: Graph, photo: Value) -> Value:
    """From [N, H, W, bands] to float32 [N, bands, H, W]."""
    return g("Cast", g("Transpose", photo, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)


def _scores(g: Graph, photo: Value, model: Model, layers: onnx.ModelProto, scale: Value | None) -> Value:
    """Returns the scores of one pass, which sees the photo resized by `scale`."""
    network = model.network
    levels = model.card.levels or Levels()
    original = _scaled(g, _planes(g, photo), levels)
    image = _resize_photo(g, original, scale, levels.full_depth) if scale else original
    scores = g.crop(g.call(layers.graph, _normalise_and_pad(g, network, image)), g.size(image))
    if network.crf is not None:
        if network.band_path is not None:
            image = g("Conv", image, network.band_path.colours[:, :, None, None])
        elif network.channels > 3:
            image = g("Slice", image, [0], [3], [1])
        scores = crf.refine(g, network.crf, scores, image)
    return _resize(g, scores, g.size(original)) if scale else scores


def _scaled(g: Graph, values: Value, levels: Levels) -> Value:
    """As `to_picture`, for an array."""
    chosen = g("Gather", values, levels.bands.channels, axis=1) if levels.bands else values
    if levels.full_depth:
        ranges = levels.bands.ranges if levels.bands else [levels.deep]
        black, white = np.array(ranges, np.float32).T[..., None, None]
        chosen = g("Clip", g("Mul", g("Sub", chosen, black), 255 / (white - black)), 0.0, 255.0)
    if levels.bands:
        return g("Where", _has_data(g, values, levels), chosen, 0.0)
    return g("Where", _is_measured(g, values, levels), chosen, 0.0) if levels.full_depth else chosen


def _is_measured(g: Graph, values: Value, levels: Levels) -> Value:
    """Returns a flag for each value, where `_has_data` has one for each pixel."""
    is_measured = g("Not", g("Equal", values, "no_data"))
    if levels.full_depth:
        is_measured = g("And", is_measured, g("Less", g("Abs", values), LARGEST_VALUE))
        for mark in USUAL_NO_DATA:
            is_measured = g("And", is_measured, g("Not", g("Equal", values, float(mark))))
    return is_measured


def _has_data(g: Graph, values: Value, levels: Levels) -> Value:
    """[N, 1, H, W]: the opposite of `no_data_mask`."""
    has_data = _in_any_band(g, _is_measured(g, values, levels))
    if not levels.full_depth:
        return has_data
    is_no_number = g("Or", g("IsNaN", values), g("IsInf", values))
    return g("And", has_data, g("Not", _in_any_band(g, is_no_number)))


def _in_any_band(g: Graph, flags: Value) -> Value:
    return g("Greater", g("ReduceMax", g("Cast", flags, to=TensorProto.FLOAT), [1]), 0.0)


def _normalise_and_pad(g: Graph, network: LabelingNetwork, image: Value) -> Value:
    multiple = network.backbone.multiple
    size = g.size(image)
    whole = g("Max", g("Mul", g("Div", g("Add", size, multiple - 1), multiple), multiple), 2 * multiple)
    normalised = g("Div", g("Sub", g("Div", image, 255.0), network.mean), network.std)
    return g.pad(normalised, [0, 0], g("Sub", whole, size))


def _resize(g: Graph, maps: Value, size: Value, antialias: int = 0) -> Value:
    shape = g.concat(g("Shape", maps, end=2), size)
    return g("Resize", maps, "", "", shape, mode="linear", antialias=antialias, exclude_outside=antialias)


def _resize_photo(g: Graph, image: Value, scale: Value, is_deep: bool) -> Value:
    """As Pillow does it: across, then down, and with 8 bits each time to whole levels."""
    size = g.size(image)
    exact = g("Mul", g("Cast", size, to=TensorProto.DOUBLE), scale)
    target = g("Max", g("Cast", g("Round", exact), to=TensorProto.INT64), 1)
    for step in (g("Where", np.array([True, False]), size, target), target):
        image = _resize(g, image, step, antialias=1)
        image = image if is_deep else g("Floor", g("Add", image, 0.5))
    return image
