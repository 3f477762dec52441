"""By which background and threshold an evaluation counts objects, and the notes that say so."""

from scenelab.models.inference.verdicts import OperatingPoint, score_text
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.model import Model
from scenelab.pipeline.data.background import background_of
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.formats.description import NO_BACKGROUND
from scenelab.pipeline.scores.detection import Criterion


def plain_criterion(training: ClassStatistics, dataset: Dataset) -> Criterion | None:
    """Returns one without a threshold, or None if the data has no background."""
    names, pixels = zip(*((entry.name, entry.pixels) for entry in training.classes), strict=True)
    background = background_of(names, pixels, dataset.manifest.background)
    return None if background is None else Criterion(background)


def model_criterion(model: Model, dataset: Dataset) -> Criterion | None:
    if point := model.card.operating_point:
        return Criterion(point.background, point.threshold if model.operating_point else None)
    return plain_criterion(model.card.statistics, dataset)


def criterion_notes(
    criterion: Criterion | None,
    classes: list[str],
    dataset: Dataset,
    split: str,
    point: OperatingPoint | None = None,
) -> list[str]:
    if criterion is None:
        return []
    notes = []
    if not (point or dataset.manifest.background):
        notes.append(
            f"{classes[criterion.background]!r} counts as the background, as it covers most pixels. "
            f"To change that, write `background: CLASS` or `background: {NO_BACKGROUND}` in dataset.yaml."
        )
    if point and criterion.threshold is not None:
        notes.append(
            f"An image is flagged from a score of {score_text(point.threshold)}, "
            f"which was chosen for {point.goal} on {point.split} of {point.dataset}."
        )
        if (point.dataset.partition("@")[0], point.split) == (dataset.name, split):
            notes[-1] += " The misses and false alarms on this split are therefore flattered."
    else:
        advice = "holds only for a single pass with its CRF" if point else "is set with `scenelab threshold`"
        notes.append(f"Any predicted object flags its image here. A model's threshold {advice}.")
    return notes
