"""Charts of a CRF's potentials. Blue is a low cost, which is favoured, and red a high one."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scenelab.models.nn.crf.diagnosis import LEAST_COST, Bilateral, Diagnosis, Relation
from scenelab.models.nn.crf.fitting import SIDE, Fit
from scenelab.pipeline.reports.chart_names import SLANTED, ChartNames

COSTS = "RdBu_r"


def kernel_chart(diagnosis: Diagnosis, drawn: Sequence[int], classes: Sequence[str]) -> Figure:
    """Draws the paper's Figure 2, for every pair of the classes `drawn`."""
    kernels = diagnosis.kernels[np.ix_(drawn, drawn)]
    tiles = np.pad(kernels, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=np.nan)
    pitch = tiles.shape[2]
    mosaic = tiles.transpose(0, 2, 1, 3).reshape(len(drawn) * pitch, -1)[:-1, :-1]
    side = float(np.clip(2.5 + 0.55 * len(drawn), 5, 10))
    figure = Figure((side + 0.8, side), layout="constrained")
    axes = figure.subplots()
    limit = max(float(np.quantile(np.abs(kernels), 0.98)), LEAST_COST)
    image = axes.imshow(mosaic, cmap=COSTS, vmin=-limit, vmax=limit, interpolation="nearest")
    _name_classes(axes, np.arange(len(drawn)) * pitch + pitch / 2 - 1, drawn, classes)
    axes.set(ylabel="class at the tile's centre", xlabel="class at each offset from it")
    axes.spines[:].set_visible(False)
    figure.colorbar(image, shrink=0.5, extend="both", label="cost")
    return figure


def relation_chart(diagnosis: Diagnosis, relations: Sequence[Relation], classes: Sequence[str]) -> Figure:
    """Draws each relation's kernel over its best Gaussian, on one scale."""
    figure = Figure((0.4 + 1.5 * len(relations), 3.9), layout="constrained")
    columns = figure.subplots(2, len(relations), squeeze=False).T
    named = ChartNames(classes)
    for relation, (above, below) in zip(relations, columns, strict=True):
        pair = relation.first, relation.second
        limit = max(float(np.abs(diagnosis.kernels[pair]).max()), LEAST_COST)
        for axes, values in ((above, diagnosis.kernels[pair]), (below, diagnosis.gaussians.fitted[pair])):
            axes.imshow(values, cmap=COSTS, vmin=-limit, vmax=limit)
            axes.set(xticks=[], yticks=[])
        first, second = (named[classes[index]] for index in pair)
        above.set_title(f"{first}\n{relation.place}\n{second}", fontsize=10, **named.style)
        below.set_xlabel(f"explains {np.nan_to_num(diagnosis.gaussians.explained[pair]):.0%}")
    columns[0][0].set_ylabel("learned")
    columns[0][1].set_ylabel("best Gaussian")
    return figure


def bilateral_chart(bilateral: Bilateral, drawn: Sequence[int], classes: Sequence[str]) -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    curves, matrix = figure.subplots(1, 2)
    shades = colormaps["viridis"](np.linspace(0, 0.9, len(bilateral.differences)))
    for difference, values, shade in zip(bilateral.differences, bilateral.affinity.T, shades, strict=True):
        curves.plot(bilateral.distances, values, marker=".", color=shade, label=f"{difference:.0f}")
    curves.axhline(0, color="#999", linewidth=0.8)
    curves.set(xlabel="distance in pixels", ylabel="link's weight g")
    curves.legend(
        title="difference in grey levels", frameon=False, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1)
    )
    curves.spines[["top", "right"]].set_visible(False)
    costs = bilateral.compatibility[np.ix_(drawn, drawn)]
    limit = max(float(np.abs(costs).max()), LEAST_COST)
    figure.colorbar(matrix.imshow(costs, cmap=COSTS, vmin=-limit, vmax=limit), label="cost of a link")
    _name_classes(matrix, np.arange(len(drawn)), drawn, classes)
    return figure


def fit_chart(fit: Fit, window: int) -> Figure:
    """Draws the paper's Figure 3. At 100 dots an inch, each panel has exactly the grid's pixels."""
    gap = 12
    caption = 52
    width, height = 3 * SIDE + 4 * gap, SIDE + gap + caption
    figure = Figure((width / 100, height / 100))
    panels = (
        ("target\n", fit.target),
        (f"discrete, {window}×{window}\nmean squared error {fit.discrete_mse:.2g}", fit.discrete),
        (f"continuous\nmean squared error {fit.continuous_mse:.2g}", fit.continuous),
    )
    for place, (title, values) in enumerate(panels):
        axes = figure.add_axes(
            ((gap + place * (SIDE + gap)) / width, gap / height, SIDE / width, SIDE / height)
        )
        axes.imshow(values[..., 0].numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    return figure


def _name_classes(axes: Axes, places: np.ndarray, drawn: Sequence[int], classes: Sequence[str]) -> None:
    named = ChartNames(classes)
    labels = [named[classes[index]] for index in drawn]
    axes.set_yticks(places, labels, **named.style)
    axes.set_xticks(places, labels, **SLANTED, **named.style)
