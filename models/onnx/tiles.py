"""`models.tiling.tiles` as two nested ONNX Loops, over the rows of tiles and over each row's tiles."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from scenelab.models.inference.tiling import (
    ALIGNMENT,
    MARGIN,
    MEMORY,
    bytes_per_pixel,
    familiar_crop,
    familiar_tile,
)
from scenelab.models.model import Model
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.onnx.graph import Graph, Value

Maps = Callable[[Graph, Value], Value]
"""From images [N, H, W, bands] to float maps [N, channels, H, W]."""


class _Spans(NamedTuple):
    """Along one side. Each holds a number for each tile."""

    seen_start: Value
    seen_stop: Value
    start: Value
    stop: Value


def tile_pixels(g: Graph, model: Model, scale: Value) -> Value:
    """As `Model.tile_pixels`, for a `scale` in float64."""
    network, data = model.network, model.card.recipe["data"]
    seen_bytes, score_bytes = map(np.float64, bytes_per_pixel(network.classes, network.crf is not None))
    squared = g("Mul", scale, scale)
    copies = g("Where", g("Equal", scale, np.float64(1)), np.float64(0), score_bytes)
    most = g("Div", np.float64(MEMORY), g("Add", g("Mul", squared, seen_bytes), copies))
    if (crop := familiar_crop(data)) and isinstance(network.backbone, Transformer):
        most = g("Min", most, g("Div", np.float64(familiar_tile(crop, 1)), squared))
    is_as_trained = g("Equal", scale, np.float64(data["scale"]))
    return g("Where", is_as_trained, model.tile_pixels(), g("Cast", most, to=TensorProto.INT64))


def in_tiles(g: Graph, image: Value, maps_of: Maps, channels: int, most_pixels: Value, scale: Value) -> Value:
    """The maps of the whole image, joined from those of its overlapping tiles."""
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
    margin = g("Min", wanted, g("Div", side, 8))
    step = g("Where", g("GreaterOrEqual", margin, ALIGNMENT), ALIGNMENT, 1)
    return g("Sub", margin, g("Mod", margin, step)), step


def _spans(g: Graph, length: Value, most: Value, margin: Value, step: Value) -> _Spans:
    room = g("Max", 1, g("Sub", most, g("Add", g("Mul", 2, margin), step)))
    several = g("Div", g("Add", length, g("Sub", room, 1)), room)
    count = g("Where", g("LessOrEqual", length, most), [1], several)
    parts = g("Range", 0, g("Squeeze", count), 1)
    start = g("Mul", g("Div", g("Div", g("Mul", length, parts), count), step), step)
    stop = g.concat(g("Slice", start, [1], count), length)
    return _Spans(g("Max", 0, g("Sub", start, margin)), g("Min", length, g("Add", stop, margin)), start, stop)


def _along(g: Graph, image: Value, side: int, spans: _Spans, maps_of: Maps, channels: int) -> Value:
    """`side` is 0 for the height and 1 for the width."""
    body = g.inner()
    number, goes_on, so_far = body.name(), body.name(), body.name()
    own = _Spans(*(body("Gather", every, body("Reshape", number, [1])) for every in spans))
    maps = maps_of(body, body("Slice", image, own.seen_start, own.seen_stop, [1 + side]))
    kept = body("Slice", maps, *(body("Sub", edge, own.seen_start) for edge in own[2:]), [2 + side])
    describe = helper.make_tensor_value_info
    given = [describe(number, TensorProto.INT64, []), describe(goes_on, TensorProto.BOOL, [])]
    graph = body.finished(
        ("row", "tile")[side],
        [*given, describe(so_far, TensorProto.FLOAT, [None] * 4)],
        [
            describe(body("Identity", goes_on), TensorProto.BOOL, []),
            describe(body.concat(so_far, kept, axis=2 + side), TensorProto.FLOAT, [None] * 4),
        ],
    )
    size = g("Mul", g("Shape", image, start=1, end=3), [side, 1 - side])
    nothing = g("ConstantOfShape", g.concat(g("Shape", image, end=1), [channels], size))
    return g("Loop", g("Size", spans.start), np.array(True), nothing, body=graph)
