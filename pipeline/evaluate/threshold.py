"""The threshold stage: it chooses from which score a model flags a photo, and stores that with the model."""

from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from scenelab.models.errors import InputError
from scenelab.models.inference.verdicts import Goal, OperatingPoint, score_text
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.model import Model
from scenelab.models.saved.documents import CARD_FILE, amend
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.folds import clusters_of
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.evaluate.criteria import plain_criterion
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.scores.class_matching import model_indices
from scenelab.pipeline.scores.detection import image_score
from scenelab.pipeline.scores.risk_control import Examples, fewest_groups
from scenelab.pipeline.storage.workspace import writable_folder
from scenelab.pipeline.tracking.model_copies import set_operating_point
from scenelab.pipeline.tracking.model_lookup import find_model

OTHER_RATES = 0.01, 0.02, 0.05, 0.1, 0.2


class Setting(BaseModel):
    """What a goal comes to on the images that chose its threshold."""

    goal: Goal
    threshold: float
    missed: int
    false_alarms: int


class ThresholdResult(OperatingPoint, Result):
    model: str
    with_object: int
    without_object: int
    """The numbers of images."""
    settings: list[Setting]
    """For this goal, and for others that these images allow."""
    notes: list[str]

    def parts(self) -> list[str | Table]:
        header = [
            "goal",
            "threshold",
            f"missed of {self.with_object:,}",
            f"false alarms of {self.without_object:,}",
        ]
        rows: list[list[Cell]] = [
            [
                f"{s.goal}{' (chosen)' * (s.goal == self.goal)}",
                Formatted(score_text(s.threshold)),
                s.missed,
                s.false_alarms,
            ]
            for s in self.settings
        ]
        return [
            f"On {self.split} of {self.dataset}:",
            Table(header, [rows]),
            *self.notes,
            f"{self.model} now flags a photo from a score of {score_text(self.threshold)}.",
            f"On photos like these, expect {self.goal}. That rests on {self.groups:,} independent examples.",
        ]


def choose_threshold(
    context: Context, model: str | Path, dataset: Dataset | None, split: str | None, goal: Goal
) -> ThresholdResult:
    """Chooses on the images of `split` that the model has not seen. By default that is its validation."""
    workspace = context.workspace
    folder = find_model(workspace, model)
    is_run = folder.parent.parent == workspace.root / "runs"
    if not is_run and ":/" in str(model):
        fix = "give its run's name and then promote that run, or give a copy of its folder on this computer."
        raise InputError(model, "this model cannot be changed.", fix)
    writable_folder(folder, "MODEL")
    loaded = Model.load(folder)
    card = loaded.card
    dataset = dataset or Dataset.open(workspace, f"{card.dataset}@{card.dataset_version}")
    split = split or card.recipe.data.val_split or "val"
    background = background_for(card.statistics, dataset)
    class_indices = model_indices(dataset.manifest.classes, loaded.classes, dataset.name, False)
    screening = screen(context, [folder], dataset, split, "if_no_others")
    if screening.is_flattered or split.casefold() == "test":
        cause = (
            "the model has seen its images" if screening.is_flattered else "it is kept for the final score"
        )
        fix = "give --split or --data with held-out images, as `validation: 0.2` in dataset.yaml makes them."
        raise InputError(f"{split} of {dataset.name}", f"no threshold is chosen on it, as {cause}.", fix)

    photos = photos_of(context, dataset, [split])
    indices = [index for index in screening.indices if photos[index].classes]
    has_object = np.array([any(class_indices[c] != background for c in photos[i].classes) for i in indices])
    examples = Examples(has_object.astype(bool), clusters_of(photos)[indices])
    groups = examples.require(goal, f"{split} of {dataset.name}")
    images = dataset.images([split]).seen_with(card.levels).relabelled(class_indices)
    task = partial(_score_image, images=images, background=background)
    scored = context.executor(images).map_with_model(loaded, task, indices)
    by_index = dict(context.counted("Scoring", scored, len(indices)))
    scores = np.array([by_index[index] for index in indices])

    point = OperatingPoint(
        background=background,
        threshold=examples.threshold(goal, scores),
        goal=goal,
        dataset=dataset.reference,
        split=split,
        groups=groups,
    )
    if is_run:
        set_operating_point(workspace, folder.parent.name, point)
    else:
        amend(folder / CARD_FILE, "operating_point", point)
    others = [Goal(error=goal.error, rate=rate) for rate in OTHER_RATES if fewest_groups(rate) <= groups]
    return ThresholdResult(
        **dict(point),
        model=str(model),
        with_object=has_object.sum(),
        without_object=len(indices) - has_object.sum(),
        settings=[_setting(one, examples, scores) for one in sorted({goal, *others}, key=lambda g: g.rate)],
        notes=screening.notes(),
    )


def background_for(training: ClassStatistics, dataset: Dataset) -> int:
    """Returns the class against which a model of this training is to give verdicts, or raises."""
    if criterion := plain_criterion(training, dataset):
        return criterion.background
    raise InputError(
        dataset.name,
        "it has no background class, against which an object could be missed.",
        "write `background: CLASS` in its dataset.yaml, ingest it again, and give it with --data.",
    )


def _score_image(model: Model, index: int, images: Images, background: int) -> tuple[int, float]:
    sample = images[index]
    scores = model.label(sample.picture, background=background).pixel_scores
    assert scores is not None
    return index, image_score(scores, sample.labels)


def _setting(goal: Goal, examples: Examples, scores: np.ndarray) -> Setting:
    threshold = examples.threshold(goal, scores)
    is_flagged, has_object = scores >= threshold, examples.has_object
    missed, false_alarms = (has_object & ~is_flagged).sum(), (is_flagged & ~has_object).sum()
    return Setting(goal=goal, threshold=threshold, missed=missed, false_alarms=false_alarms)
