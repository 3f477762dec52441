"""Charts of class frequencies, a model's errors, its training, its confidence and its history."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from scenelab.models.inference.verdicts import score_text
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.reports.chart_names import SLANTED, ChartNames

if TYPE_CHECKING:
    from scenelab.models.saved.card import CurvePoint
    from scenelab.pipeline.scores.detection import Detection

FREQUENT = "#3b6ea5"
RARE = "#e08a2e"
MOST_NAMED_CLASSES = 200
MOST_PANELS = 40
PANELS_PER_ROW = 4


def frequency_chart(statistics: ClassStatistics) -> Figure:
    """Draws Figure 4: the classes by falling frequency, with η, and the weight that Eq. 8 gives each."""
    classes = sorted(statistics.classes, key=lambda entry: -entry.pixels)
    figure = Figure((float(np.clip(2 + 0.22 * len(classes), 7, 40)), 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for rare, colour, label in ((False, FREQUENT, "frequent"), (True, RARE, "rare")):
        if places := [i for i, entry in enumerate(classes) if entry.rare == rare]:
            above.bar(places, [100 * classes[i].frequency for i in places], color=colour, label=label)
            below.bar(places, [classes[i].weight for i in places], color=colour)
    above.axhline(
        100 * statistics.eta, color="#333", linestyle="--", linewidth=1, label=f"η = {statistics.eta:g}"
    )
    above.set(yscale="log", ylabel="share of pixels", xlim=(-0.7, len(classes) - 0.3))
    smallest = min(100 * entry.frequency for entry in classes if entry.pixels)
    above.set_ylim(10 ** np.floor(np.log10(smallest / 2)), 100)
    above.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
    above.tick_params(axis="y", which="minor", labelleft=False)
    above.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    below.set_ylabel("weight")
    if len(classes) <= MOST_NAMED_CLASSES:
        named = ChartNames([entry.name for entry in statistics.classes])
        below.set_xticks(
            range(len(classes)), [named[entry.name] for entry in classes], **SLANTED, **named.style
        )
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def confusion_chart(
    confusion: np.ndarray, names: Sequence[str], order: Sequence[int], in_pixels: bool = False
) -> Figure:
    """Draws the confusion matrix in this `order`, with each row in percent of its true class.

    With `in_pixels` the cells give counts, as false alarms are far less than one percent of a background.
    """
    confusion = confusion[np.ix_(order, order)]
    side = float(np.clip(2.5 + (0.45 if in_pixels else 0.3) * len(names), 5, 28))
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = 100 * confusion / confusion.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    axes.set(xlabel="prediction", ylabel="truth")
    if len(names) <= MOST_NAMED_CLASSES:
        places = range(len(names))
        named = ChartNames(names)
        labels = [named[names[index]] for index in order]
        size = 10 if len(names) < 80 else 7
        axes.set_yticks(places, labels, fontsize=size, **named.style)
        axes.set_xticks(places, labels, fontsize=size, **SLANTED, **named.style)
        for (y, x), share in np.ndenumerate(shares):
            if share >= 1 or (in_pixels and share):
                text = EngFormatter(sep="")(float(f"{confusion[y, x]:.2g}")) if in_pixels else f"{share:.0f}"
                colour = "white" if share > 55 else "#222"
                axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=size - 2)
    return figure


def error_chart(detection: "Detection") -> Figure:
    """Draws missed images against false alarms, and marks the evaluation's own rates with their intervals."""
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    _, missed, alarms = 100 * np.array([*detection.curve, (1, 1, 0)]).T
    axes.plot([0, 100], [100, 0], color="#999", linestyle="--", linewidth=1, label="guessing")
    axes.plot(alarms, missed, color=FREQUENT, label="this model", clip_on=False)
    x, y = (100 * np.array([r.low, r.value, r.high]) for r in (detection.false_alarms, detection.missed))
    label = "any object" if detection.threshold is None else f"threshold {score_text(detection.threshold)}"
    arms = np.diff(y)[:, None], np.diff(x)[:, None]
    axes.errorbar(x[1], y[1], *arms, fmt="o", color=RARE, linewidth=1, label=label, clip_on=False)
    axes.set(xlim=(-1, 100), ylim=(-1, 100), xlabel="false alarms, %", ylabel="missed, %")
    axes.grid(color="#eee")
    axes.legend(frameon=False, loc="upper right")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def training_chart(curve: Sequence["CurvePoint"]) -> Figure:
    """Draws the loss of each epoch and, if there was a validation split, its mean IoU."""
    scores = {p.epoch: 100 * p.validation_mean_iou for p in curve if p.validation_mean_iou is not None}
    series = {"training loss": {point.epoch: point.loss for point in curve}}
    series |= {"validation mean IoU, %": scores} if scores else {}
    figure = Figure((4.5 * len(series), 3), layout="constrained")
    for axes, (title, values) in zip(
        figure.subplots(1, len(series), sharex=True, squeeze=False)[0], series.items(), strict=True
    ):
        axes.plot(list(values), list(values.values()), color=FREQUENT, marker="o" if len(values) < 30 else "")
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def reliability_chart(curves: Mapping[str, np.ndarray]) -> Figure:
    """Draws accuracy against confidence, from each one's `reliability`. A dot's area follows its pixels."""
    figure = Figure((4.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="#999", linestyle="--", linewidth=1)
    for (name, counts), colour in zip(curves.items(), (RARE, FREQUENT), strict=False):
        pixels, right, summed = counts[:, counts[0] > 0.0005 * counts[0].sum()]
        places = 100 * summed / pixels, 100 * right / pixels
        axes.plot(*places, color=colour, label=name)
        axes.scatter(*places, s=8 + 200 * pixels / pixels.sum(), color=colour, clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence, %", ylabel="labels that are right, %")
    axes.legend(frameon=False, loc="upper left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def history_chart(
    champions: Mapping[int, Mapping[str, float]], challengers: Mapping[int, Mapping[str, float]]
) -> Figure:
    """Draws a panel for each class, with its IoU by the number of the decision. Of very many, the weakest."""
    latest = {name: iou for scores in champions.values() for name, iou in scores.items()}
    weakest = sorted(latest, key=latest.__getitem__)[:MOST_PANELS]
    names = [name for name in latest if name in weakest]
    named = ChartNames(list(latest))
    columns = min(len(names), PANELS_PER_ROW)
    rows = -(-len(names) // columns)
    figure = Figure((2.3 * columns, 0.3 + 1.6 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        kept, tried = (
            {number: 100 * scores[name] for number, scores in side.items() if name in scores}
            for side in (champions, challengers)
        )
        floor = max(0, min(kept.values()) - 5)
        dots = np.maximum(list(tried.values()), floor)
        axes.plot(list(tried), dots, ".", color=RARE, markersize=4, clip_on=False)
        axes.step(list(kept), list(kept.values()), where="post", color=FREQUENT)
        axes.set(xlim=(min(champions) - 0.5, max(champions) + 0.5), ylim=(floor, None))
        axes.set_title(named[name], fontsize=10, **named.style)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("decision", fontsize=10)
    figure.supylabel("IoU, %", fontsize=10)
    return figure
