"""Two models on the same images and the same classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pydantic import BaseModel

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.entries import Entry
from scenelab.models.errors import InputError
from scenelab.models.images.band_names import OtherBandsError
from scenelab.models.images.labels import VOID, Colour
from scenelab.models.images.pixel_sizes import PixelSizeError
from scenelab.models.inference.predictor import Labelling
from scenelab.models.model import Model
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import paint, shrunk
from scenelab.pipeline.reports.pages import css_colour, embedded
from scenelab.pipeline.scores.scoring import PixelCounts
from scenelab.pipeline.scores.significance import Counts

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


@dataclass(frozen=True)
class Contest:
    """Scores the models on the classes that they have in common. A model labels each image once."""

    context: Context
    champion: Model | None
    classes: CommonClasses
    _counted: dict[tuple[int, Hashable], Counts] = field(default_factory=dict)

    def of_champion(self, entries: Sequence[Entry]) -> Counts:
        assert self.champion
        return self._counts(self.champion, self.classes.of_old, entries)

    def of_challenger(self, challenger: Model, entries: Sequence[Entry]) -> Counts:
        return self._counts(challenger, self.classes.of_new, entries)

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

    def _counts(self, model: Model, indices: Sequence[int], entries: Sequence[Entry]) -> Counts:
        """Scores the model on `entries` of one split. A prediction of a class that is not common is wrong."""
        missing = {entry.index: entry.key for entry in entries if (id(model), entry.key) not in self._counted}
        if missing:
            images = entries[0].images.seen_with(model.card.levels)
            classes = len(self.classes)
            table = np.array([classes if index == VOID else index for index in indices])
            task = partial(_count_image, images=images, table=table, classes=classes)
            executor = self.context.executor(images)
            with waiting(f"Scoring a model on {len(missing):,} validation images"):
                for index, counts in executor.map_with_model(model, task, list(missing)):
                    self._counted[id(model), missing[index]] = counts
        return Counts.joined([self._counted[id(model), entry.key] for entry in entries])


def _count_image(
    model: Model, index: int, images: Images, table: np.ndarray, classes: int
) -> tuple[int, Counts]:
    try:
        sample = images[index]
        labels = model.predict(sample.picture)
    except InputError as error:
        if isinstance(error.__cause__, OtherBandsError | PixelSizeError):
            raise OtherPhotosError(error.subject, error.cause, error.fix) from error
        raise
    confusion = PixelCounts.of(sample.labels, Labelling(table[labels]), classes + 1).confusion
    return index, Counts.from_confusions([confusion[:classes]])
