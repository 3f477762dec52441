"""`Crf.forward` as ONNX nodes. The potentials are sampled here, so every form gives the same graph."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from scenelab.models.crf.energy import SpatialTerm, bilateral_lattice
from scenelab.models.crf.layer import Crf
from scenelab.models.crf.window import KNEE
from scenelab.models.export.graph import Graph, Value

Term = Callable[[Value], Value]


def refine(g: Graph, crf: Crf, logits: Value, image: Value) -> Value:
    """It skips each log-softmax, as a shift of all of a pixel's classes changes nothing that follows."""
    unary = g("Mul", logits, -crf.unary_weight())
    terms = _spatial(g, crf), _bilateral(g, crf, image)

    def gradient(q: Value) -> Value:
        return g("Sum", unary, *(term(q) for term in terms))

    q = g.softmax(logits)
    for _ in range(crf.config.steps):
        q = _project(g, g("Sub", q, g("Mul", gradient(q), crf.step_size())), crf.classes)
    return g("Neg", gradient(q))


def _project(g: Graph, x: Value, classes: int) -> Value:
    """As `project_by_sorting`."""
    shifted = g("Sub", x, g("ReduceMax", x, [1]))
    sums = g("CumSum", g.several(2, "TopK", shifted, [classes], axis=1)[0], 1)
    counts = np.arange(1, classes + 1, dtype=np.float32)[:, None, None]
    return g("Relu", g("Sub", shifted, g("ReduceMax", g("Div", g("Sub", sums, 1.0), counts), [1])))


def _mix(g: Graph, matrix: Tensor, maps: Value) -> Value:
    return g("Conv", maps, matrix[:, :, None, None])


def _spatial(g: Graph, crf: Crf) -> Term:
    term = SpatialTerm.sample(crf.potentials, crf.config)
    own, pairs, basis, grid = term.kernels.own, term.kernels.pairs, term.kernels.basis, term.grid
    same = {"dilations": [term.dilation] * 2, "pads": [term.dilation * (crf.config.window // 2)] * 4}

    def apply(q: Value) -> Value:
        padded = g.pad(q, [0, 0], [grid - 1] * 2)
        cells, parts = g("AveragePool", padded, kernel_shape=[grid] * 2, strides=[grid] * 2), []
        if own is not None:
            parts.append(g("Conv", cells, own[:, None], group=len(own), **same))
        if pairs is not None:
            mixed = g("Conv", cells if basis is None else _mix(g, basis.T, cells), pairs, **same)
            parts.append(mixed if basis is None else _mix(g, basis, mixed))
        return g.crop(g("Resize", g("Sum", *parts), "", [1.0, 1.0, grid, grid], mode="nearest"), g.size(q))

    return apply


def _bilateral(g: Graph, crf: Crf, image: Value) -> Term:
    """Zeros outside the image cut the links that leave it."""
    lattice, offsets = bilateral_lattice(crf.potentials, crf.config)
    border = int(offsets.abs().max()) + 1

    def bordered(maps: Value) -> Value:
        return g.pad(maps, [border] * 2, [border] * 2)

    def shifted(padded: Value, dy: int, dx: int) -> Value:
        return g("Slice", padded, [border + dy, border + dx], [dy - border, dx - border], [2, 3])

    padded_image, links = bordered(image), []
    for nodes, (dy, dx) in zip(lattice, offsets.tolist(), strict=True):
        weight = _interpolate(g, nodes, g("Sub", shifted(padded_image, dy, dx), image))
        links += [(dy, dx, weight), (-dy, -dx, shifted(bordered(weight), -dy, -dx))]

    starts = border + np.array([(dy, dx) for dy, dx, _ in links])
    weights = g.concat(*(g("Unsqueeze", weight, [0]) for *_, weight in links))

    def apply(q: Value) -> Value:
        """In a loop, or onnxruntime would hold every shifted copy at once."""
        padded, body = bordered(q), g.inner()
        total, start, weight = body.name(), body.name(), body.name()
        part = body("Slice", padded, start, body("Sub", start, 2 * border), [2, 3])
        added, describe = body("Add", total, body("Mul", part, weight)), helper.make_tensor_value_info
        *given, returned = (describe(name, TensorProto.FLOAT, [None] * 4) for name in (total, weight, added))
        graph = body.finished("link", [*given, describe(start, TensorProto.INT64, [2])], [returned])
        zeros = g("ConstantOfShape", g("Shape", q))
        summed = g("Scan", zeros, weights, starts, body=graph, num_scan_inputs=2)
        return _mix(g, crf.potentials.compatibility(), summed)

    return apply


def _interpolate(g: Graph, nodes: Tensor, difference: Value) -> Value:
    """[B, 1, H, W]: `nodes` [red, green, blue] at the colour differences [B, 3, H, W]."""
    places = g("Mul", g("Div", difference, g("Add", g("Abs", difference), KNEE)), (255 + KNEE) / 255)
    grid = g("Unsqueeze", g("Transpose", places, perm=[0, 2, 3, 1]), [0])
    volume = nodes.permute(2, 1, 0)[None, None]  # GridSample's first coordinate runs along the last axis
    values = g("GridSample", volume, grid, align_corners=1, mode="linear", padding_mode="border")
    return g("Transpose", g("Squeeze", values, [0]), perm=[1, 0, 2, 3])
