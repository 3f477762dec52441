"""The per-class table, after the paper's Table 4."""

from scenelab.models.class_weights import ClassStatistics
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.scores.metrics import Scores, mean_of_defined


def class_order(scores: Scores, training: ClassStatistics) -> list[int]:
    """The classes that were frequent in training, then the rare ones, each by falling frequency here."""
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
                [[c.name, group, c.pixels / total if total else None, c.accuracy, c.iou] for c in members]
            )
            share = sum(c.pixels for c in members) / total if total else None
            accuracy, iou = (
                mean_of_defined([c.accuracy for c in members]),
                mean_of_defined([c.iou for c in members]),
            )
            means.append([f"mean of {group}", "summary", share, accuracy, iou])
    means.append(["mean of all", "summary", None, scores.class_accuracy, scores.mean_iou])
    means.append(["global", "summary", None, scores.global_accuracy, None])
    return Table(["class", "group", "frequency", "accuracy", "IoU"], [*sections, means])


def weight_table(statistics: ClassStatistics) -> Table:
    classes = sorted(statistics.classes, key=lambda entry: -entry.pixels)
    sections: list[list[list[Cell]]] = [
        [[c.name, group, c.pixels, c.frequency, f"{c.weight:g}"] for c in classes if c.rare == rare]
        for group, rare in (("frequent", False), ("rare", True))
    ]
    return Table(["class", "group", "pixels", "frequency", "weight"], sections)
