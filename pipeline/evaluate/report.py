"""The files that an evaluation writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import error_map, paint, shrunk
from scenelab.pipeline.reports.charts import (
    confusion_chart,
    frequency_chart,
    reliability_chart,
    training_chart,
)
from scenelab.pipeline.reports.class_table import class_order, class_table, image_table, write_seen_images
from scenelab.pipeline.reports.pages import css_colour, render
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.scores.coverage import Coverage, Screening
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.scores.reliability import Confidence, calibration_error
from scenelab.pipeline.scores.scoring import Comparison, Tally
from scenelab.pipeline.storage.stored_files import replacing_report
from scenelab.pipeline.storage.workspace import name_from


@dataclass(frozen=True)
class Evaluation:
    model: str
    card: ModelCard
    dataset: str
    images: Images
    screening: Screening
    coverage: Coverage
    tally: Tally
    scores: Scores
    confidence: Confidence
    crf_left_out: bool = False
    views: Views = SINGLE_PASS


def write_evaluation(evaluation: Evaluation, folder: Path) -> Path:
    """Returns the report's path."""
    card, tally, scores = evaluation.card, evaluation.tally, evaluation.scores
    table, order = class_table(scores, card.statistics), class_order(scores, card.statistics)
    images = sorted(tally.images, key=lambda score: score.index)
    by_image = [[s.id, s.pixels, s.accuracy, s.mean_iou] for s in images]
    by_truth = [[name, *row] for name, row in zip(card.classes, tally.confusion.tolist(), strict=True)]
    curves = evaluation.confidence.curves()
    page = render(
        "evaluation.html",
        evaluation=evaluation,
        table=table,
        colours={name: css_colour(c) for name, c in zip(card.classes, card.palette, strict=True)},
        confusion=confusion_chart(tally.confusion[np.ix_(order, order)], [card.classes[i] for i in order]),
        frequencies=frequency_chart(card.statistics),
        curves=training_chart(card.curve) if card.curve else None,
        reliability=reliability_chart(curves) if tally.reliability.any() else None,
        errors={name: calibration_error(counts) for name, counts in curves.items()},
        galleries={
            "Best images": [_example(evaluation, comparison) for comparison in tally.best()],
            "Worst images": [_example(evaluation, comparison) for comparison in tally.worst()],
        },
    )
    with replacing_report(folder) as partial:
        table.write(partial / "per-class")
        (partial / "per-image.csv").write_bytes(
            Table(["image", "pixels", "accuracy", "mean IoU"], [by_image]).csv().encode()
        )
        (partial / "confusion.csv").write_bytes(Table(["truth", *card.classes], [by_truth]).csv().encode())
        (partial / "per-image-classes.csv").write_bytes(image_table(images).csv().encode())
        write_seen_images(evaluation.screening, partial)
        for index, content in tally.error_maps.items():
            name = name_from(evaluation.screening.ids[index])
            write_whole(partial / "errors" / f"{index + 1:02}-{name}.png", content)
        (partial / "report.html").write_text(page, encoding="utf-8")
    return folder / "report.html"


def _example(evaluation: Evaluation, comparison: Comparison) -> dict[str, Any]:
    sample, palette = evaluation.images[comparison.score.index], evaluation.card.palette
    prediction = paint(comparison.preview, palette)
    photo, truth = sample.image.resize(prediction.size, Image.Resampling.BILINEAR), shrunk(sample.labels)
    return {
        "score": comparison.score,
        "image": photo,
        "truth": paint(truth, palette),
        "prediction": prediction,
        "errors": error_map(photo, truth, comparison.preview, palette),
    }
