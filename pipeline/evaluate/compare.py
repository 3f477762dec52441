"""The comparison stage: finished runs side by side, with intervals for their differences."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from scenelab.models.errors import InputError
from scenelab.models.images.labels import LabelMap
from scenelab.models.model import Model
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.data.folds import clusters_of
from scenelab.pipeline.data.paper_results import recognise_benchmark
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.evaluate.comparison_report import write_page
from scenelab.pipeline.evaluate.comparison_tables import (
    TITLES,
    Compared,
    Contestant,
    Trial,
    headline_tables,
)
from scenelab.pipeline.evaluate.mask_folder import MaskFolder, assumed_statistics, is_mask_folder
from scenelab.pipeline.evaluate.stage import evaluation_on, tally_masks
from scenelab.pipeline.provenance.screening import KeepSeen, screen
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.scores.class_matching import model_indices
from scenelab.pipeline.scores.coverage import Coverage, Screening
from scenelab.pipeline.scores.significance import Difference
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import is_name, name_from
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

Status = Literal["finished", "failed", "skipped"]


@dataclass(frozen=True)
class Entry:
    name: str
    models: list[str]
    """One for each seed that finished."""
    status: Status = "finished"
    cause: str | None = None


@dataclass(frozen=True)
class Lineup:
    title: str
    entries: list[Entry]
    baseline: str
    """The name of one of them."""
    claims: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each sentence, the entry that should be ahead and the one that it is held against."""


class VariantResult(BaseModel):
    name: str
    status: Status
    cause: str | None
    runs: list[str]
    global_accuracy: float | None
    class_accuracy: float | None
    mean_iou: float | None
    boundary_iou: float | None = None
    spread: dict[str, float]
    """The standard deviation of each over seeds, if there are several."""
    difference: dict[str, Difference]
    """From the baseline, with its 95% interval."""


class ComparisonResult(Coverage, Result):
    dataset: str
    split: str
    baseline: str
    variants: list[VariantResult]
    claims: dict[str, dict[str, Difference]] = Field(default_factory=dict)
    """For each of a study's claims whose variants have finished, their difference in each metric."""
    page: str
    """The tables lie beside it."""
    tables: list[Table] = Field(exclude=True)

    def parts(self) -> list[str | Table]:
        star = ["A star marks an interval that does not hold zero."] if len(self.tables) > 1 else []
        causes = [f"{v.name} ({v.status}): {v.cause}" for v in self.variants if v.cause]
        return [
            f"On {self.images:,} images of {self.split} in {self.dataset}, in percent",
            *self.tables,
            *star,
            *causes,
            *self.notes,
            f"Page:   {self.page}",
        ]


def compare_models(
    context: Context,
    models: Sequence[str],
    dataset: Dataset | None = None,
    split: str | None = None,
    keep_seen: KeepSeen = "never",
) -> ComparisonResult:
    """The first is the baseline. By default on the first model's data set, and on `test` or else `val`."""
    cards = {
        model: ModelCard.read(path / CARD_FILE) for model, path in _model_folders(context, models).items()
    }
    first = next(iter(cards), "")
    for model, card in cards.items():
        if card.classes != cards[first].classes:
            cause = f"its classes differ from those of {first}."
            raise InputError(model, cause, "compare models with the same classes.")
    if not dataset and not cards:
        raise InputError(models[0], "masks do not tell their data set.", "name it with --data.")
    dataset = dataset or Dataset.open(
        context.workspace, f"{cards[first].dataset}@{cards[first].dataset_version}"
    )
    split = split or dataset.default_split()
    name = f"{name_from(Path(models[0]).name)}-{digest([list(models), dataset.reference, split])[:6]}"
    entries = [Entry(model, [model]) for model in dict.fromkeys(models)]
    output = context.workspace.root / "comparisons" / (name if keep_seen == "never" else f"{name}-whole")
    return write_comparison(
        context, Lineup("Comparison", entries, models[0]), dataset, split, output, keep_seen
    )


def write_comparison(
    context: Context,
    lineup: Lineup,
    dataset: Dataset,
    split: str,
    output: Path,
    keep_seen: KeepSeen = "never",
) -> ComparisonResult:
    """Scores all models on the images that none of them has seen, from stored evaluations where it can.

    A baseline without any model gives way to the first entry with one.
    """
    entries = lineup.entries
    models = [model for entry in entries for model in entry.models]
    folders = _model_folders(context, models)
    screening = screen(context, list(folders.values()), dataset, split, keep_seen)
    trials = {
        model: _model_trial(context, model, path, dataset, screening) for model, path in folders.items()
    }
    card = next((trial.card for trial in trials.values()), None)
    classes = card.classes if card else dataset.manifest.classes
    images = dataset.images([split]).relabelled(
        model_indices(dataset.manifest.classes, classes, dataset.name)
    )
    for model in models:
        if model not in folders:
            masks = MaskFolder.open(Path(model).expanduser(), dataset, screening, classes)
            trials[model] = _mask_trial(context, masks, images, screening)
    contestants = [Contestant(e.name, [trials[m] for m in e.models], e.status, e.cause) for e in entries]
    usable = [contestant for contestant in contestants if contestant.trials]
    if usable and not usable[0].trials[0].counts.truth.any():
        raise InputError(dataset.name, f"every pixel of {split} is void.", "choose another --split.")
    reference = next((c for c in usable if c.name == lineup.baseline), (usable or contestants)[0])
    photos = photos_of(context, dataset, [split])
    groups = clusters_of([photos[index] for index in screening.indices]).tolist()
    compared = Compared(
        lineup.title,
        dataset.reference,
        screening,
        contestants,
        reference,
        lineup.claims,
        recognise_benchmark(dataset, split),
        groups,
        card.statistics if card else assumed_statistics(context, dataset, split),
        card.palette if card else dataset.manifest.palette,
    )
    with waiting("Writing the comparison"):
        page = write_page(compared, images, output)
    context.workspace.publish(output)
    variants = [
        VariantResult(
            name=entry.name,
            status=entry.status,
            cause=entry.cause,
            runs=entry.models,
            **{metric: contestant.mean(metric) for metric in TITLES},
            spread={m: spread for m in TITLES if (spread := contestant.spread(m)) is not None},
            difference=dict(compared.differences.get(entry.name, {}).items()),
        )
        for entry, contestant in zip(entries, contestants, strict=True)
    ]
    return ComparisonResult(
        **dict(compared.coverage),
        dataset=dataset.reference,
        split=split,
        baseline=reference.name,
        variants=variants,
        claims=compared.claimed_differences,
        page=str(context.workspace.stored(page)),
        tables=list(headline_tables(compared).values()),
    )


def _model_folders(context: Context, references: Sequence[str]) -> dict[str, Path]:
    """Returns the folder of each that is no folder of masks."""
    workspace = context.workspace
    return {name: find_model(workspace, name) for name in references if not is_mask_folder(workspace, name)}


def _model_trial(context: Context, name: str, folder: Path, dataset: Dataset, screening: Screening) -> Trial:
    def label(samples: list[LabelledImage]) -> list[LabelMap]:
        model = Model.load(folder)
        return [model.predict(sample.picture) for sample in samples]

    evaluation = evaluation_on(context, folder, dataset, screening)
    return Trial(
        label,
        evaluation.counts(),
        evaluation.border_counts(),
        card=ModelCard.read(folder / CARD_FILE),
        seconds_per_image=evaluation.seconds_per_image,
        training_seconds=_training_seconds(context, name),
    )


def _mask_trial(context: Context, masks: MaskFolder, images: Images, screening: Screening) -> Trial:
    tally = tally_masks(context, masks, images, screening.indices)
    evaluation = tally.by_image(masks.digest, masks.legend.classes)
    return Trial(
        lambda samples: list(map(masks.labels, samples)), evaluation.counts(), evaluation.border_counts()
    )


def _training_seconds(context: Context, run: str) -> float | None:
    """With those of the runs that it started from. None if this workspace does not hold them."""
    if not is_name(run) or not (path := RunFolder(context.workspace.run(run)).record).exists():
        return None
    record = RunRecord.read(path)
    try:
        sizes = Dataset.open(context.workspace, f"{record.dataset}@{record.dataset_version}").sizes()
    except InputError:
        return None
    images = sum(sizes[split] for split in set(record.recipe.data.train_splits))
    start = record.recipe.train.init_from
    before = _training_seconds(context, start) if start and start != run else None
    return float(np.sum([(e.images or images) / e.images_per_second for e in record.history])) + (before or 0)
