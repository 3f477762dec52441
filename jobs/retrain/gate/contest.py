"""Two models on the same images and the same classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.entries import Entry, TooFewImagesError, groups_of
from scenelab.jobs.retrain.gate.rule import Standing
from scenelab.models.errors import InputError
from scenelab.models.images.band_names import OtherBandsError
from scenelab.models.images.labels import VOID, Colour
from scenelab.models.images.pixel_sizes import PixelSizeError
from scenelab.models.inference.predictor import Labelling
from scenelab.models.inference.verdicts import Goal
from scenelab.models.model import Model
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import paint, shrunk
from scenelab.pipeline.reports.pages import css_colour, embedded
from scenelab.pipeline.scores import risk_control
from scenelab.pipeline.scores.detection import image_score
from scenelab.pipeline.scores.scoring import PixelCounts
from scenelab.pipeline.scores.significance import Counts, Rate

EXAMPLES = 3


class Example(BaseModel):
    id: str
    change: float
    """In pixel accuracy."""
    pictures: list[str]
    """As data URIs: the photo, the truth, and the labels of the champion and of the challenger."""


class Examples(Document):
    """The images on which a challenger gained and lost most."""

    KIND = "list of examples"
    run: str
    colours: dict[str, str]
    examples: list[Example]


class OtherPhotosError(InputError):
    """A model cannot take the photos of a contest."""


class Task(NamedTuple):
    """What the models are to do, in a contest on verdicts."""

    goal: Goal
    background: int
    """The common class."""

    def examples(self, entries: Sequence[Entry]) -> risk_control.Examples:
        has_object = [entry.classes != {self.background} for entry in entries]
        return risk_control.Examples(np.array(has_object), np.array(groups_of(entries)))

    def require(self, entries: Sequence[Entry], origin: str) -> None:
        """Raises unless these images allow the goal's promise, and a contest on the other error."""
        examples = self.examples(entries)
        examples.require(self.goal, origin)
        if examples.at_risk(self.goal).all():
            cause = f"it has no unseen images on which {self.goal.other_error} could occur."
            raise TooFewImagesError(origin, cause, "add images with and without an object.")


class _Scored(NamedTuple):
    counts: Counts
    score: float | None
    """In a contest on verdicts."""


@dataclass(frozen=True)
class Contest:
    """Scores the models on the classes that they have in common. A model labels each image once."""

    context: Context
    champion: Model | None
    classes: CommonClasses
    task: Task | None = None
    _counted: dict[tuple[int, Hashable], _Scored] = field(default_factory=dict)

    def of_champion(self, entries: Sequence[Entry]) -> Counts:
        assert self.champion
        return Counts.joined(
            [one.counts for one in self._scored(self.champion, self.classes.of_old, entries)]
        )

    def of_challenger(self, challenger: Model, entries: Sequence[Entry]) -> Counts:
        return Counts.joined([one.counts for one in self._scored(challenger, self.classes.of_new, entries)])

    def standing(self, challenger: Model, entries: Sequence[Entry]) -> Standing | None:
        """Compares the models' verdicts. None without a task, or without images of both kinds."""
        if not (self.task and self.champion):
            return None
        examples = self.task.examples(entries)
        if len(set(examples.has_object)) < 2:
            return None
        new, old = (
            np.array([one.score for one in self._scored(model, indices, entries)])
            for model, indices in ((challenger, self.classes.of_new), (self.champion, self.classes.of_old))
        )
        return Standing.at_goal(new, old, self.task.goal, examples)

    def champions_goal(self, entries: Sequence[Entry]) -> str | None:
        """Says how the champion's own threshold fares here, as `standing` has given it a new one."""
        if not (self.task and self.champion):
            return None
        goal, point = self.task.goal, self.champion.operating_point
        fix = "run `scenelab threshold` on its run with this data, and promote that run again."
        if point is None or point.goal != goal:
            return f"The champion has no threshold for {goal}. To give it one, {fix}"
        scores = np.array([one.score for one in self._scored(self.champion, self.classes.of_old, entries)])
        examples = self.task.examples(entries)
        is_wrong, at_risk = (scores >= point.threshold) != examples.has_object, examples.at_risk(goal)
        rate = Rate.of(is_wrong & at_risk, at_risk, examples.groups)
        found = f"With the threshold that it has, the champion's {goal.error} are {rate.value:.1%} here."
        return f"{found} That is more than luck explains, so {fix}" if rate.low > goal.rate else found

    def examples(self, challenger: Model, entries: Sequence[Entry], run: str) -> Examples:
        """Paints the images on which the challenger gained and lost most."""
        new, old = self.of_challenger(challenger, entries), self.of_champion(entries)
        changes = (new.right - old.right).sum(1) / new.truth.sum(1)
        order = np.argsort(-changes, kind="stable").tolist()
        gains = [place for place in order[:EXAMPLES] if changes[place] > 0]
        losses = [place for place in order[::-1][:EXAMPLES] if changes[place] < 0]
        names = self.classes.names()
        palette = [challenger.card.palette[self.classes.of_new.index(c)] for c in range(len(names))]
        examples = [self._example(challenger, entries[n], changes[n], palette) for n in gains + losses]
        colours = {name: css_colour(colour) for name, colour in zip(names, palette, strict=True)}
        return Examples(run=run, colours=colours, examples=examples)

    def _example(self, challenger: Model, entry: Entry, change: float, palette: list[Colour]) -> Example:
        assert self.champion
        sample = entry.images[entry.index]
        maps = [sample.labels]
        for model, indices in ((self.champion, self.classes.of_old), (challenger, self.classes.of_new)):
            photo = entry.images.seen_with(model.card.levels)[entry.index].picture
            maps.append(np.array(indices)[model.predict(photo)])
        painted = [paint(shrunk(labels), palette) for labels in maps]
        pictures = [embedded(sample.image.resize(painted[0].size), "jpeg"), *map(embedded, painted)]
        return Example(id=sample.id, change=change, pictures=pictures)

    def _scored(self, model: Model, indices: Sequence[int], entries: Sequence[Entry]) -> list[_Scored]:
        """Scores the model on `entries` of one split. A prediction of a class that is not common is wrong."""
        missing = {entry.index: entry.key for entry in entries if (id(model), entry.key) not in self._counted}
        if missing:
            images = entries[0].images.seen_with(model.card.levels)
            classes = len(self.classes)
            table = np.array([classes if index == VOID else index for index in indices])
            background = indices.index(self.task.background) if self.task else None
            task = partial(_score_image, images=images, table=table, classes=classes, background=background)
            executor = self.context.executor(images)
            with waiting(f"Scoring a model on {len(missing):,} validation images"):
                for index, scored in executor.map_with_model(model, task, list(missing)):
                    self._counted[id(model), missing[index]] = scored
        return [self._counted[id(model), entry.key] for entry in entries]


def _score_image(
    model: Model, index: int, images: Images, table: np.ndarray, classes: int, background: int | None
) -> tuple[int, _Scored]:
    try:
        sample = images[index]
        labelling = model.label(sample.picture, background=background)
    except InputError as error:
        if isinstance(error.__cause__, OtherBandsError | PixelSizeError):
            raise OtherPhotosError(error.subject, error.cause, error.fix) from error
        raise
    confusion = PixelCounts.of(sample.labels, Labelling(table[labelling.labels]), classes + 1).confusion
    score = None if labelling.pixel_scores is None else image_score(labelling.pixel_scores, sample.labels)
    return index, _Scored(Counts.from_confusions([confusion[:classes]]), score)
