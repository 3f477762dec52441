"""The files that show what a CRF has learned."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from scenelab.models.nn.crf.diagnosis import Diagnosis, Relation
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.potentials.charts import bilateral_chart, kernel_chart, relation_chart
from scenelab.pipeline.reports.pages import drawn, render
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.storage.stored_files import replacing_report

MOST_DRAWN_CLASSES = 14
MOST_RELATIONS = 12


def in_words(relation: Relation, classes: Sequence[str]) -> str:
    return f"{classes[relation.first]} {relation.place} {classes[relation.second]}"


def write_diagnosis(diagnosis: Diagnosis, title: str, card: ModelCard, folder: Path) -> Path:
    """Writes the page with its charts and table, and returns its path."""
    classes = card.classes
    strongest = diagnosis.relations[:MOST_RELATIONS]
    shown = sorted(np.argsort(-diagnosis.borders.sum(0), kind="stable")[:MOST_DRAWN_CLASSES].tolist())
    charts = {
        "kernels": drawn(kernel_chart(diagnosis, shown, classes)),
        "bilateral": drawn(bilateral_chart(diagnosis.bilateral, shown, classes)),
    }
    if strongest:
        charts["relations"] = drawn(relation_chart(diagnosis, strongest[:6], classes))
    page = render(
        "potentials.html",
        title=title,
        card=card,
        diagnosis=diagnosis,
        relations=[(in_words(relation, classes), relation) for relation in strongest],
        drawn=len(shown),
        charts=charts,
        gaussians=_gaussian_table(diagnosis, shown, classes).rows,
    )
    with replacing_report(folder) as partial:
        for name, chart in charts.items():
            chart.save(partial / f"{name}.png")
        (partial / "gaussians.csv").write_bytes(
            _gaussian_table(diagnosis, range(len(classes)), classes).csv().encode()
        )
        (partial / "potentials.html").write_text(page, encoding="utf-8")
    return folder / "potentials.html"


def _gaussian_table(diagnosis: Diagnosis, indices: Sequence[int], classes: Sequence[str]) -> Table:
    """One row for each unordered pair, as the other order's kernel is this one turned around."""
    fits = diagnosis.gaussians
    rows: list[list[Cell]] = [
        [
            classes[a],
            classes[b],
            *(float(part[a, b]) for part in (fits.amplitude, fits.sigma, fits.explained)),
        ]
        for a, b in combinations_with_replacement(indices, 2)
        if not np.isnan(fits.explained[a, b])
    ]
    return Table(["class", "neighbour", "amplitude", "sigma in pixels", "share explained"], [rows])
