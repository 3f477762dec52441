"""The files that a comparison writes: its tables in three formats, its charts and its page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import paint, shrunk
from scenelab.pipeline.evaluate import comparison_tables as tables
from scenelab.pipeline.evaluate.comparison_tables import Compared, Contestant
from scenelab.pipeline.reports.chart_names import ChartNames
from scenelab.pipeline.reports.charts import frequency_chart
from scenelab.pipeline.reports.class_table import write_seen_images
from scenelab.pipeline.reports.pages import render
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.stored_files import replacing_report

EXAMPLES = 4
MARKERS = "osD^v<>Ph*"


def write_page(compared: Compared, images: Images, folder: Path) -> Path:
    """Returns the page's path."""
    usable = [contestant for contestant in compared.contestants if contestant.trials]
    readable = tables.headline_tables(compared)
    with replacing_report(folder) as partial:
        (partial / "summary.csv").write_bytes(tables.figures_table(compared).csv().encode())
        write_seen_images(compared.screening, partial)
        chart, frequencies, examples = None, None, []
        if usable:
            per_class = tables.per_class_table(compared)
            (partial / "per-class.csv").write_bytes(per_class.csv().encode())
            readable["per-class"] = tables.without_signs(per_class)
            examples = _examples(compared, usable, images)
        if models := [contestant for contestant in usable if contestant.trials[0].card]:
            chart = _time_chart(models)
            chart.savefig(partial / "time.pdf")
            frequencies = frequency_chart(compared.statistics)
            frequencies.savefig(partial / "frequencies.pdf")
        for name, table in readable.items():
            (partial / f"{name}.md").write_bytes(table.markdown().encode())
            (partial / f"{name}.tex").write_bytes(table.latex().encode())
        (partial / "tables.tex").write_text(_document(readable), encoding="utf-8")
        page = render(
            "comparison.html",
            compared=compared,
            usable=usable,
            models=models,
            tables=readable,
            seeds=sorted({len(contestant.trials) for contestant in usable}),
            chart=chart,
            frequencies=frequencies,
            examples=examples,
        )
        (partial / "comparison.html").write_text(page, encoding="utf-8")
    return folder / "comparison.html"


def _document(readable: dict[str, Table]) -> str:
    """Each table on a page of its own size, however many classes it has."""
    page = (
        r"\setbox0=\hbox{\input{%s}}\pdfpagewidth=\dimexpr\wd0+2in\relax"
        r"\pdfpageheight=\dimexpr\ht0+\dp0+2in\relax\shipout\box0"
    )
    body = [page % f"{name}.tex" for name in readable]
    return "\n".join([r"\documentclass{article}", r"\begin{document}", *body, r"\end{document}", ""])


def _time_chart(usable: list[Contestant]) -> Figure:
    figure = Figure((9, 3.6 + 0.22 * ((len(usable) + 3) // 4)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    times = {"training, minutes": tables.training_minutes, "labelling one image, ms": tables.milliseconds}
    marks = []
    for axes, (label, time) in zip(panels, times.items(), strict=True):
        marks = [
            axes.errorbar(
                np.nan if (x := time(c)) is None else x,
                100 * (c.mean("mean_iou") or 0),
                100 * (c.spread("mean_iou") or 0) or None,
                fmt=MARKERS[(i + i // 10) % len(MARKERS)],
                color=f"C{i}",
                markersize=7,
            )
            for i, c in enumerate(usable)
        ]
        axes.set(xlabel=label, xlim=(0, 1.1 * max(time(c) or 0 for c in usable) or 1))
        axes.margins(y=0.15)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("mean IoU, %")
    named = ChartNames([c.name for c in usable], "model", longest=40)
    names = [named[c.name] for c in usable]
    columns = 4 if max(map(len, names)) < 24 else 2
    legend = figure.legend(marks, names, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set(**named.style)
    return figure


def _examples(compared: Compared, usable: list[Contestant], images: Images) -> list[dict[str, Any]]:
    """Figure 6. The images are evenly spaced in the split, so that no variant's strengths choose them."""
    labelled = np.flatnonzero(compared.baseline.trials[0].counts.truth.any(axis=1))
    chosen = dict.fromkeys(
        int(labelled[(2 * i + 1) * len(labelled) // (2 * EXAMPLES)]) for i in range(EXAMPLES)
    )
    scored = compared.screening.indices
    samples = {index: images[scored[index]] for index in chosen}
    palette = compared.palette
    panels: dict[int, list[dict[str, Any]]] = {index: [] for index in chosen}
    for contestant in usable:
        counts = contestant.trials[0].counts
        for index, labels in zip(samples, contestant.trials[0].label(list(samples.values())), strict=True):
            alone = (np.arange(len(scored)) == index).astype(np.float64)
            scores = [100 * counts.score(metric, alone) for metric in ("global_accuracy", "class_accuracy")]
            picture = paint(shrunk(labels), palette)
            panels[index].append({"name": contestant.name, "scores": scores, "picture": picture})
    return [
        {
            "id": sample.id,
            "truth": (truth := paint(shrunk(sample.labels), palette)),
            "image": sample.image.resize(truth.size, Image.Resampling.BILINEAR),
            "panels": panels[index],
        }
        for index, sample in samples.items()
    ]
