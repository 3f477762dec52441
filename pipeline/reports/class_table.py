"""The per-class table, after the paper's Table 4."""

from collections.abc import Sequence
from pathlib import Path

from scenelab.models.images.bands import Bands
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.scores.coverage import REASONS, Screening
from scenelab.pipeline.scores.metrics import ClassScore, Scores, mean_of_defined
from scenelab.pipeline.scores.scoring import ImageScore

METRICS = {"accuracy": "accuracy", "iou": "IoU", "dice": "Dice", "boundary_iou": "boundary IoU"}


def class_order(scores: Scores, training: ClassStatistics) -> list[int]:
    """Orders the classes that were frequent in training before the rare ones, by falling frequency here."""
    return sorted(
        range(len(scores.classes)), key=lambda i: (training.classes[i].rare, -scores.classes[i].pixels)
    )


def class_table(scores: Scores, training: ClassStatistics) -> Table:
    total = sum(entry.pixels for entry in scores.classes)
    sections: list[list[list[Cell]]] = []
    means: list[list[Cell]] = []
    for group, rare in (("frequent", False), ("rare", True)):
        members = [
            scores.classes[i] for i in class_order(scores, training) if training.classes[i].rare == rare
        ]
        if members:
            sections.append(
                [[c.name, group, c.pixels / total if total else None, *_means([c])] for c in members]
            )
            share = sum(c.pixels for c in members) / total if total else None
            means.append([f"mean of {group}", "summary", share, *_means(members)])
    means.append(["mean of all", "summary", None, *_means(scores.classes)])
    means.append(["global", "summary", None, scores.global_accuracy, None, None, None])
    return Table(["class", "group", "frequency", *METRICS.values()], [*sections, means])


def image_table(images: Sequence[ImageScore]) -> Table:
    """Returns a table with a row for each class of each image."""
    rows: list[list[Cell]] = [
        [image.id, c.name, c.pixels, *_means([c]), predicted]
        for image in images
        for c, predicted in zip(image.classes, image.predicted, strict=True)
    ]
    return Table(["image", "class", "pixels", *METRICS.values(), "predicted pixels"], [rows])


def write_seen_images(screening: Screening, folder: Path) -> None:
    """Lists the images that would flatter a model, if there are any."""
    scored = "yes" if screening.is_flattered else "no"
    rows: list[list[Cell]] = [
        [screening.ids[index], REASONS[reason], scored] for index, reason in sorted(screening.seen.items())
    ]
    if rows:
        (folder / "seen-images.csv").write_bytes(Table(["image", "reason", "scored"], [rows]).csv().encode())


def _means(classes: Sequence[ClassScore]) -> list[float | None]:
    return [mean_of_defined([getattr(entry, metric) for entry in classes]) for metric in METRICS]


def weight_table(statistics: ClassStatistics) -> Table:
    classes = sorted(statistics.classes, key=lambda entry: -entry.pixels)
    sections: list[list[list[Cell]]] = [
        [[c.name, group, c.pixels, c.frequency, f"{c.weight:g}"] for c in classes if c.rare == rare]
        for group, rare in (("frequent", False), ("rare", True))
    ]
    return Table(["class", "group", "pixels", "frequency", "weight"], sections)


def band_table(bands: Bands) -> Table:
    """Tabulates each used band's range, mean and deviation, in stored values."""
    rows: list[list[Cell]] = []
    for band in bands.used:
        channel = bands.channels.index(band)
        black, white = bands.ranges[channel]
        figures = (
            black,
            white,
            black + bands.mean[channel] * (white - black),
            bands.std[channel] * (white - black),
        )
        rows.append([bands.names[band], *(Formatted(f"{figure:.5g}") for figure in figures)])
    return Table(["band", "black", "white", "mean", "deviation"], [rows])
