"""Two models on the same images and the same classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from pydantic import BaseModel

from scenelab.models.labels import VOID
from scenelab.models.model import Model
from scenelab.models.stored import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import engine_for_model, labels_on_cpus, map_with_model
from scenelab.pipeline.compute.engine import are_many_images
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.data.pictures import paint, shrunk
from scenelab.pipeline.promotion.common_classes import CommonClasses
from scenelab.pipeline.promotion.entries import Entry
from scenelab.pipeline.promotion.rule import Rule, Verdict, judge
from scenelab.pipeline.recipe import Device, Engine
from scenelab.pipeline.reports.pages import css_colour, embedded
from scenelab.pipeline.scores.metrics import confusion_matrix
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


@dataclass(frozen=True)
class Contest:
    challenger: Model
    champion: Model | None
    entries: Sequence[Entry]
    classes: CommonClasses
    workers: int | None = None
    engine: Engine = "auto"
    device: Device = "auto"

    def decide(self, rule: Rule, run: str) -> tuple[Verdict, Examples | None]:
        ours, names = self._counts(self.challenger, self.classes.of_new), self.classes.names()
        if self.champion is None:
            return judge(ours, None, names, rule), None
        theirs, statistics = self._counts(self.champion, self.classes.of_old), self.champion.card.statistics
        learned = {own for own, c in zip(self.classes.of_old, statistics.classes, strict=True) if c.pixels}
        verdict = judge(ours, theirs, names, rule, sorted(learned - {VOID}))
        return verdict, self._examples(
            self.champion, (ours.right - theirs.right).sum(1) / ours.truth.sum(1), run
        )

    def _counts(self, model: Model, indices: Sequence[int]) -> Counts:
        names = self.classes.names()
        return Counts.joined(
            [
                count(
                    model,
                    images,
                    [entry.index for entry in own],
                    names,
                    self.workers,
                    self.engine,
                    indices,
                    self.device,
                )
                for images, own in groupby(self.entries, lambda entry: entry.images)
            ]
        )

    def _examples(self, champion: Model, changes: np.ndarray, run: str) -> Examples:
        order, names, examples = np.argsort(-changes, kind="stable").tolist(), self.classes.names(), []
        palette = [self.challenger.card.palette[self.classes.of_new.index(c)] for c in range(len(names))]
        gains, losses = (n for n in order[:EXAMPLES] if changes[n] > 0), order[: -EXAMPLES - 1 : -1]
        for place in (*gains, *(n for n in losses if changes[n] < 0)):
            entry = self.entries[place]
            sample = entry.images[entry.index]
            maps = [sample.labels]
            for model, indices in ((champion, self.classes.of_old), (self.challenger, self.classes.of_new)):
                photo = entry.images.seen_with(model.card.levels)[entry.index].picture
                maps.append(np.array(indices)[model.predict(photo)])
            painted = [paint(shrunk(labels), palette) for labels in maps]
            pictures = [embedded(sample.image.resize(painted[0].size), "jpeg"), *map(embedded, painted)]
            examples.append(Example(id=sample.id, change=changes[place], pictures=pictures))
        colours = {name: css_colour(c) for name, c in zip(names, palette, strict=True)}
        return Examples(run=run, colours=colours, examples=examples)


def count(
    model: Model,
    images: Images,
    chosen: list[int],
    classes: list[str],
    workers: int | None,
    engine: Engine = "auto",
    indices: Sequence[int] | None = None,
    device: Device = "auto",
) -> Counts:
    """By the images' `classes`, which the model's are matched with by name, or else by their `indices`.

    A class that the model lacks, it never gets right, and a prediction of any other is wrong.
    """
    if indices is None:
        places = {name.casefold(): i for i, name in enumerate(classes)} | {
            n: i for i, n in enumerate(classes)
        }
        indices = [places.get(name, places.get(name.casefold(), VOID)) for name in model.classes]
    table = np.array([len(classes) if index == VOID else index for index in indices])
    task = partial(
        _count_image, images=images.seen_with(model.card.levels), table=table, classes=len(classes)
    )
    settled = engine_for_model(engine, workers, lambda: are_many_images(images))
    with waiting(f"Scoring a model on {len(chosen):,} validation images"):
        by_image = dict(
            map_with_model(model, task, chosen, workers, settled, labels_on_cpus(device, settled))
        )
    return Counts.joined([by_image[index] for index in chosen])


def _count_image(
    model: Model, index: int, images: Images, table: np.ndarray, classes: int
) -> tuple[int, Counts]:
    sample = images[index]
    confusion = confusion_matrix(sample.labels, table[model.predict(sample.picture)], classes + 1)
    return index, Counts.from_confusions([confusion[:classes]])
