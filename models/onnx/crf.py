"""`Crf.forward` as ONNX nodes. The potentials are sampled here, so every form gives the same graph."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.energy import LEAST_LINKS, SpatialTerm, bilateral_lattice
from scenelab.models.nn.crf.layer import Crf
from scenelab.models.nn.crf.potentials import Potentials
from scenelab.models.nn.crf.window import KNEE
from scenelab.models.onnx.graph import Graph, Value

Term = Callable[[Value], Value]


def refine(g: Graph, crf: Crf, logits: Value, image: Value) -> Value:
    """Returns the CRF's scores. It skips each log-softmax, as shifting a pixel's scores changes nothing."""
    if crf.fine is None:
        return g("Sub", g("Mul", logits, crf.unary_weight()), _descent(g, crf, logits, image))
    cell = crf.config.cell
    coarse = _descent(g, crf, *(_cell_means(g, maps, cell, "edge") for maps in (logits, image)))
    far = g.crop(g("Resize", coarse, "", [1.0, 1.0, cell, cell], mode="linear"), g.size(logits))
    near = _bilateral(g, crf.fine, crf.config.of_pixels(), image, is_normalised=True)
    scores = g("Sub", g("Mul", logits, crf.fine.unary_weight()), g("Mul", far, crf.fine.cell_weight()))
    return g("Sub", scores, near(g.softmax(g("Sub", logits, far))))


def _descent(g: Graph, crf: Crf, logits: Value, image: Value) -> Value:
    """Runs the projected gradient descent, and returns the sum of both pairwise terms at its end."""
    unary = g("Mul", logits, -crf.unary_weight())
    terms = _spatial(g, crf), _bilateral(g, crf.potentials, crf.config, image, crf.fine is not None)
    q = g.softmax(logits)
    for _ in range(crf.config.steps):
        gradient = g("Sum", unary, *(term(q) for term in terms))
        q = _project(g, g("Sub", q, g("Mul", gradient, crf.step_size())), crf.classes)
    return g("Sum", *(term(q) for term in terms))


def _cell_means(g: Graph, maps: Value, side: int, beyond: str = "constant") -> Value:
    padded = g("Pad", maps, [0] * 6 + [side - 1] * 2, mode=beyond)
    return g("AveragePool", padded, kernel_shape=[side] * 2, strides=[side] * 2)


def _project(g: Graph, x: Value, classes: int) -> Value:
    """As `project_by_sorting`."""
    shifted = g("Sub", x, g("ReduceMax", x, [1]))
    sums = g("CumSum", g.multi_output(2, "TopK", shifted, [classes], axis=1)[0], 1)
    counts = np.arange(1, classes + 1, dtype=np.float32)[:, None, None]
    return g("Relu", g("Sub", shifted, g("ReduceMax", g("Div", g("Sub", sums, 1.0), counts), [1])))


def _mix(g: Graph, matrix: Tensor, maps: Value) -> Value:
    return g("Conv", maps, matrix[:, :, None, None])


def _spatial(g: Graph, crf: Crf) -> Term:
    term = SpatialTerm.sample(crf.potentials, crf.config)
    kernels, grid = term.kernels, term.grid
    same_class, pairs, basis = kernels.same_class, kernels.pairs, kernels.basis
    same = {"dilations": [term.dilation] * 2, "pads": [term.dilation * (crf.config.window // 2)] * 4}

    def apply(q: Value) -> Value:
        cells = _cell_means(g, q, grid)
        parts = []
        if same_class is not None:
            parts.append(g("Conv", cells, same_class[:, None], group=len(same_class), **same))
        if pairs is not None:
            mixed = g("Conv", cells if basis is None else _mix(g, basis.T, cells), pairs, **same)
            parts.append(mixed if basis is None else _mix(g, basis, mixed))
        return g.crop(g("Resize", g("Sum", *parts), "", [1.0, 1.0, grid, grid], mode="nearest"), g.size(q))

    return apply


def _bilateral(
    g: Graph, potentials: Potentials, config: PotentialsConfig, image: Value, is_normalised: bool
) -> Term:
    """Returns the bilateral term. Zeros outside the image remove the links that leave it."""
    lattice, offsets = bilateral_lattice(potentials, config)
    border = int(offsets.abs().max()) + 1

    def bordered(maps: Value) -> Value:
        return g.pad(maps, [border] * 2, [border] * 2)

    def shifted(padded: Value, dy: int, dx: int) -> Value:
        return g("Slice", padded, [border + dy, border + dx], [dy - border, dx - border], [2, 3])

    padded_image = bordered(image)
    links = []
    for nodes, (dy, dx) in zip(lattice, offsets.tolist(), strict=True):
        weight = _interpolate(g, nodes, g("Sub", shifted(padded_image, dy, dx), image))
        links += [(dy, dx, weight), (-dy, -dx, shifted(bordered(weight), -dy, -dx))]

    starts = border + np.array([(dy, dx) for dy, dx, _ in links])
    weights = g.concat(*(g("Unsqueeze", weight, [0]) for *_, weight in links))

    def filtered(q: Value, weights: Value) -> Value:
        """Sums the links in a loop, or onnxruntime would hold every shifted copy at once."""
        padded = bordered(q)
        body = g.inner()
        total, start, weight = body.name(), body.name(), body.name()
        part = body("Slice", padded, start, body("Sub", start, 2 * border), [2, 3])
        added = body("Add", total, body("Mul", part, weight))
        describe = helper.make_tensor_value_info
        *given, returned = (describe(name, TensorProto.FLOAT, [None] * 4) for name in (total, weight, added))
        graph = body.finished("link", [*given, describe(start, TensorProto.INT64, [2])], [returned])
        zeros = g("ConstantOfShape", g("Shape", q))
        return g("Scan", zeros, weights, starts, body=graph, num_scan_inputs=2)

    def apply(q: Value) -> Value:
        return _mix(g, potentials.compatibility(), filtered(q, weights))

    if not is_normalised:
        return apply
    ones = g("Expand", 1.0, g("Shape", links[0][2]))
    roots = g("Sqrt", g("Add", filtered(ones, g("Abs", weights)), LEAST_LINKS))
    return lambda q: g("Div", apply(g("Div", q, roots)), roots)


def _interpolate(g: Graph, nodes: Tensor, difference: Value) -> Value:
    """[B, 1, H, W]: `nodes` [red, green, blue] at the colour differences [B, 3, H, W]."""
    places = g("Mul", g("Div", difference, g("Add", g("Abs", difference), KNEE)), (255 + KNEE) / 255)
    grid = g("Unsqueeze", g("Transpose", places, perm=[0, 2, 3, 1]), [0])
    volume = nodes.permute(2, 1, 0)[None, None]  # GridSample's first coordinate runs along the last axis
    values = g("GridSample", volume, grid, align_corners=1, mode="linear", padding_mode="border")
    return g("Transpose", g("Squeeze", values, [0]), perm=[1, 0, 2, 3])
