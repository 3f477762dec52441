"""`Crf.forward` as ONNX nodes. The potentials are sampled here, so every form gives the same graph."""

from collections.abc import Callable

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.energy import LEAST_LINKS, SpatialTerm, bilateral_lattice
from scenelab.models.nn.crf.layer import Crf
from scenelab.models.nn.crf.potentials import Potentials
from scenelab.models.nn.crf.window import COLOUR_NODES, KNEE
from scenelab.models.onnx.graph import Graph, Value

CUBES = COLOUR_NODES - 1  # along each colour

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

    def bordered(g: Graph, maps: Value) -> Value:
        return g.pad(maps, [border] * 2, [border] * 2)

    def shifted(g: Graph, padded: Value, offset: Value) -> Value:
        return g("Slice", padded, g("Add", offset, border), g("Sub", offset, border), [2, 3])

    def weigh(g: Graph, polynomials: Value, offset: Value) -> list[Value]:
        weight = _interpolate(g, polynomials, g("Sub", shifted(g, padded_image, offset), image))
        return [weight, shifted(g, bordered(g, weight), g("Neg", offset))]

    image = g("Div", image, KNEE)
    padded_image = bordered(g, image)
    weights = g.scan(weigh, [], [_polynomials(lattice), offsets])

    def filtered(q: Value, weights: list[Value]) -> Value:
        """Sums the links in a loop, or onnxruntime would hold every shifted copy at once."""
        padded = bordered(g, q)

        def add(g: Graph, total: Value, offset: Value, forwards: Value, backwards: Value) -> list[Value]:
            total = g("Add", total, g("Mul", shifted(g, padded, offset), forwards))
            return [g("Add", total, g("Mul", shifted(g, padded, g("Neg", offset)), backwards))]

        return g.scan(add, [g("ConstantOfShape", g("Shape", q))], [offsets, *weights])[0]

    def apply(q: Value) -> Value:
        return _mix(g, potentials.compatibility(), filtered(q, weights))

    if not is_normalised:
        return apply
    ones = g("Expand", 1.0, g("Shape", weights[0], start=1))
    totals = filtered(ones, [g("Abs", part) for part in weights])
    scales = g("Reciprocal", g("Sqrt", g("Add", totals, LEAST_LINKS)))
    return lambda q: g("Mul", apply(g("Mul", q, scales)), scales)


def _polynomials(lattice: Tensor) -> Tensor:
    """Returns [N, 8, cubes]: the coefficients of the trilinear interpolation in each cube of the lattice."""
    for axis in (1, 2, 3):
        lattice = torch.stack([lattice.narrow(axis, 0, CUBES), lattice.diff(dim=axis)], -1)
    return lattice.reshape(len(lattice), CUBES**3, 8).mT


def _interpolate(g: Graph, polynomials: Value, difference: Value) -> Value:
    """Returns [B, 1, H, W] for colour differences [B, 3, H, W] over `KNEE`. GridSample is far slower."""
    places = g("Softsign", g("Reshape", difference, [0, 0, -1]))
    places = g("Add", g("Mul", places, CUBES / 2 * (255 + KNEE) / 255), CUBES / 2)
    places = g("Clip", places, 0.0, CUBES - 1e-6)
    corners = g("Floor", places)
    cubes = g("MatMul", np.array([[CUBES**2, CUBES, 1]], np.float32), corners)
    cubes = g("Cast", g("Reshape", cubes, [1, -1]), to=TensorProto.INT32)
    terms = [g("GatherElements", row, cubes, axis=1) for row in g.split(polynomials, 8, axis=0)]
    for share in g.split(g("Sub", places, corners), 3, axis=1):
        share = g("Reshape", share, [1, -1])
        half = len(terms) // 2
        terms = [g("Add", terms[i], g("Mul", terms[half + i], share)) for i in range(half)]
    return g("Reshape", terms[0], g.concat([-1, 1], g.size(difference)))
