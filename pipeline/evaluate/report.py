"""The files that an evaluation writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scenelab.models.images.labels import Colour
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import error_map, paint, shrunk
from scenelab.pipeline.evaluate.mistakes import PREDICTED_COLOUR, TRUE_COLOUR
from scenelab.pipeline.evaluate.tally import ScoredImage, Tally
from scenelab.pipeline.reports.charts import (
    confusion_chart,
    error_chart,
    frequency_chart,
    reliability_chart,
    training_chart,
)
from scenelab.pipeline.reports.class_table import class_order, class_table, image_table, write_seen_images
from scenelab.pipeline.reports.detection_tables import detection_counts, detection_table
from scenelab.pipeline.reports.pages import css_colour, render
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.scores.coverage import Coverage, Screening
from scenelab.pipeline.scores.detection import Detection, Findings
from scenelab.pipeline.scores.metrics import Scores, calibration_error
from scenelab.pipeline.storage.stored_files import replacing_report
from scenelab.pipeline.storage.workspace import name_from


@dataclass(frozen=True)
class Confidence:
    """The summed `reliability` of an evaluation's images."""

    softmax: np.ndarray
    calibrated: np.ndarray | None
    """None without a calibration, or without an image on which it was not fitted."""
    note: str | None = None
    """Says which images are left out, if any."""

    def curves(self) -> dict[str, np.ndarray]:
        if self.calibrated is None:
            return {"softmax": self.softmax}
        return {"softmax": self.softmax, "calibrated": self.calibrated}


@dataclass(frozen=True)
class Evaluation:
    model: str
    card: ModelCard | None
    """None for a folder of masks."""
    statistics: ClassStatistics
    palette: list[Colour]
    dataset: str
    images: Images
    screening: Screening
    coverage: Coverage
    tally: Tally
    scores: Scores
    confidence: Confidence
    detection: Detection | None
    """None for data without a background."""
    crf_left_out: bool = False
    views: Views = SINGLE_PASS

    @property
    def classes(self) -> list[str]:
        return [entry.name for entry in self.scores.classes]


def write_evaluation(evaluation: Evaluation, folder: Path) -> Path:
    """Writes the tables, the error maps and the HTML page, and returns the page's path."""
    table = class_table(evaluation.scores, evaluation.statistics)
    page = _page(evaluation, table)
    with replacing_report(folder) as partial:
        table.write(partial / "per-class")
        for name, content in _csv_tables(evaluation).items():
            (partial / name).write_bytes(content.csv().encode())
        write_seen_images(evaluation.screening, partial)
        for index, png in evaluation.tally.error_maps.items():
            name = name_from(evaluation.screening.ids[index])
            write_whole(partial / "errors" / f"{index + 1:02}-{name}.png", png)
        (partial / "report.html").write_text(page, encoding="utf-8")
    return folder / "report.html"


def _csv_tables(evaluation: Evaluation) -> dict[str, Table]:
    classes, tally = evaluation.classes, evaluation.tally
    images = sorted(tally.images, key=lambda score: score.index)
    by_image: list[list[Cell]] = [
        [image.id, image.pixels, image.accuracy, image.mean_iou] for image in images
    ]
    by_truth = [[name, *tally.confusion[row].tolist()] for row, name in enumerate(classes)]
    header = ["image", "pixels", "accuracy", "mean IoU"]
    tables = {
        "confusion.csv": Table(["truth", *classes], [by_truth]),
        "per-image-classes.csv": image_table(images),
    }
    if evaluation.detection:
        tables["detection.csv"] = detection_counts(evaluation.detection)
        header += ["score", "verdict", "error"]
        for row, image in zip(by_image, images, strict=True):
            row += _verdict_cells(tally.findings.get(image.index))
    return tables | {"per-image.csv": Table(header, [by_image])}


def _verdict_cells(findings: Findings | None) -> list[Cell]:
    if findings is None:  # the image is all void
        return [None, None, None]
    verdict, error = ("flagged", "false alarm") if findings.is_flagged else ("clear", "miss")
    return [findings.score, verdict, None if findings.is_flagged == findings.has_object else error]


def _page(evaluation: Evaluation, table: Table) -> str:
    card, classes, tally = evaluation.card, evaluation.classes, evaluation.tally
    order = class_order(evaluation.scores, evaluation.statistics)
    curves = evaluation.confidence.curves()
    detection = evaluation.detection
    galleries = {} if detection else {"Best images": tally.best(), "Worst images": tally.worst()}
    return render(
        "evaluation.html",
        evaluation=evaluation,
        table=table,
        colours={name: css_colour(c) for name, c in zip(classes, evaluation.palette, strict=True)},
        confusion=confusion_chart(tally.confusion, classes, order, in_pixels=bool(detection)),
        frequencies=frequency_chart(card.statistics) if card else None,
        curves=training_chart(card.curve) if card and card.curve else None,
        reliability=reliability_chart(curves) if tally.reliability.any() else None,
        errors={name: calibration_error(counts) for name, counts in curves.items()},
        galleries={
            title: [_example(evaluation, one) for one in images] for title, images in galleries.items()
        },
        detection=_detection_part(evaluation, detection) if detection else None,
    )


def _detection_part(evaluation: Evaluation, detection: Detection) -> dict[str, Any]:
    tally, background = evaluation.tally, evaluation.classes.index(detection.background)
    all_background = np.zeros_like(tally.confusion)
    all_background[:, background] = tally.confusion.sum(axis=1)
    return {
        "figures": detection,
        "trivial": Scores.from_confusion(all_background, evaluation.classes),
        "curve": error_chart(detection) if detection.curve else None,
        "table": detection_table(detection),
        "colours": {"truth": css_colour(TRUE_COLOUR), "prediction": css_colour(PREDICTED_COLOUR)},
        "galleries": {
            title: [
                (
                    evaluation.screening.ids[index],
                    mistake,
                    mistake.pictures(evaluation.images[index], background),
                )
                for index, mistake in tally.mistakes[kind]
            ]
            for title, kind in (("Worst misses", "miss"), ("Worst false alarms", "false alarm"))
        },
    }


def _example(evaluation: Evaluation, image: ScoredImage) -> dict[str, Any]:
    sample = evaluation.images[image.score.index]
    palette = evaluation.palette
    prediction = paint(image.preview, palette)
    photo = sample.image.resize(prediction.size, Image.Resampling.BILINEAR)
    truth = shrunk(sample.labels)
    return {
        "score": image.score,
        "image": photo,
        "truth": paint(truth, palette),
        "prediction": prediction,
        "errors": error_map(photo, truth, image.preview, palette),
    }
