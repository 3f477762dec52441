"""`inference.tiling.tiles` as two nested ONNX Loops, over the rows of tiles and over each row's tiles."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from scenelab.models.inference.tiling import (
    ALIGNMENT,
    MARGIN,
    MARGINS_PER_SIDE,
    MEMORY,
    bytes_per_pixel,
    max_vit_tile,
)
from scenelab.models.model import Model
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.onnx.graph import Graph, Value
from scenelab.models.photos import most_whole_pixels

Maps = Callable[[Graph, Value], Value]
"""From images [N, H, W, bands] to float maps [N, channels, H, W]."""


class _Spans(NamedTuple):
    """The tiles along one axis. Each field holds a number for each tile."""

    seen_start: Value
    seen_stop: Value
    start: Value
    stop: Value


def tile_pixels(g: Graph, model: Model, scale: Value) -> Value:
    """As `Model.tile_pixels`, for a `scale` in float64."""
    network = model.network
    seen_bytes, score_bytes = map(np.float64, bytes_per_pixel(network.classes, network.crf is not None))
    squared = g("Mul", scale, scale)
    copies = g("Where", g("Equal", scale, np.float64(1)), np.float64(0), score_bytes)
    most = g("Div", np.float64(MEMORY), g("Add", g("Mul", squared, seen_bytes), copies))
    if model.crop and isinstance(network.backbone, Transformer):
        most = g("Min", most, g("Div", np.float64(max_vit_tile(model.crop, 1)), squared))
    most = g("Min", most, np.float64(most_whole_pixels(model.card.levels)))
    is_as_trained = g("Equal", scale, np.float64(model.training_scale))
    return g("Where", is_as_trained, model.tile_pixels(), g("Cast", most, to=TensorProto.INT64))


def in_tiles(g: Graph, image: Value, maps_of: Maps, channels: int, most_pixels: Value, scale: Value) -> Value:
    """Returns the maps of the whole image, joined from those of its overlapping tiles."""
    height, width = (g("Shape", image, start=axis, end=axis + 1) for axis in (1, 2))
    side = g("Cast", g("Sqrt", g("Cast", most_pixels, to=TensorProto.DOUBLE)), to=TensorProto.INT64)
    spacing = _margin_and_step(g, side, scale)
    rows = _spans(g, height, g("Max", side, g("Div", most_pixels, width)), *spacing)
    tallest = g("ReduceMax", g("Sub", rows.seen_stop, rows.seen_start))
    columns = _spans(g, width, g("Div", most_pixels, tallest), *spacing)

    def row_of_tiles(g: Graph, strip: Value) -> Value:
        return _along(g, strip, 1, columns, maps_of, channels)

    return _along(g, image, 0, rows, row_of_tiles, channels)


def _margin_and_step(g: Graph, side: Value, scale: Value) -> tuple[Value, Value]:
    wanted = g("Cast", g("Round", g("Div", np.float64(MARGIN), scale)), to=TensorProto.INT64)
    margin = g("Min", wanted, g("Div", side, MARGINS_PER_SIDE))
    step = g("Where", g("GreaterOrEqual", margin, ALIGNMENT), ALIGNMENT, 1)
    return g("Sub", margin, g("Mod", margin, step)), step


def _spans(g: Graph, length: Value, most: Value, margin: Value, step: Value) -> _Spans:
    longest = g("Max", 1, g("Sub", most, g("Add", g("Mul", 2, margin), step)))
    needed = g("Div", g("Add", length, g("Sub", longest, 1)), longest)
    count = g("Where", g("LessOrEqual", length, most), [1], needed)
    parts = g("Range", 0, g("Squeeze", count), 1)
    start = g("Mul", g("Div", g("Div", g("Mul", length, parts), count), step), step)
    stop = g.concat(g("Slice", start, [1], count), length)
    return _Spans(g("Max", 0, g("Sub", start, margin)), g("Min", length, g("Add", stop, margin)), start, stop)


def _along(g: Graph, image: Value, axis: int, spans: _Spans, maps_of: Maps, channels: int) -> Value:
    """Loops over the `spans` of the height, if `axis` is 0, or of the width, and joins their maps."""
    body = g.inner()
    number, condition, joined = body.name(), body.name(), body.name()
    span = _Spans(*(body("Gather", edges, body("Reshape", number, [1])) for edges in spans))
    maps = maps_of(body, body("Slice", image, span.seen_start, span.seen_stop, [1 + axis]))
    start, stop = (body("Sub", edge, span.seen_start) for edge in (span.start, span.stop))
    kept = body("Slice", maps, start, stop, [2 + axis])
    describe = helper.make_tensor_value_info
    inputs = [
        describe(number, TensorProto.INT64, []),
        describe(condition, TensorProto.BOOL, []),
        describe(joined, TensorProto.FLOAT, [None] * 4),
    ]
    outputs = [
        describe(body("Identity", condition), TensorProto.BOOL, []),
        describe(body.concat(joined, kept, axis=2 + axis), TensorProto.FLOAT, [None] * 4),
    ]
    graph = body.finished(("row", "tile")[axis], inputs, outputs)
    size = g("Mul", g("Shape", image, start=1, end=3), [axis, 1 - axis])
    empty = g("ConstantOfShape", g.concat(g("Shape", image, end=1), [channels], size))
    return g("Loop", g("Size", spans.start), np.array(True), empty, body=graph)
