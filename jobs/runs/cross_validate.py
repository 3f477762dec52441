"""`scenelab run --folds`: one training and one evaluation for each fold."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from scenelab.jobs.runs.run import run_name, train_and_evaluate
from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.folds import fold_versions, stored_folds
from scenelab.pipeline.evaluate.stage import EvaluateOptions, EvaluateResult
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.scores.coverage import named
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)

Spread = tuple[float, float]
"""The mean over the folds, and their standard deviation."""


class CrossValidationResult(Result):
    runs: list[str]
    folds: list[EvaluateResult]
    mean_iou: Spread | None
    """The mean and the deviation, as are the scores by class.

    Where a fold lacks a class, it counts with that class's mean over the other folds.
    """
    iou: dict[str, Spread | None]
    """Of each class, over the folds that show it."""
    dice: dict[str, Spread | None]
    boundary_iou: dict[str, Spread | None]
    left_out: int
    """The number of images that were not scored, as they would flatter a model."""
    notes: list[str]
    """Whatever limits the figures, in words."""

    def parts(self) -> list[str | Table]:
        runs: list[list[Cell]] = [
            [run, fold.images, fold.left_out, len(fold.classes) - len(fold.absent_classes), fold.mean_iou]
            for run, fold in zip(self.runs, self.folds, strict=True)
        ]
        classes: list[list[Cell]] = []
        for name in self.iou:
            folds = sum(name not in fold.absent_classes for fold in self.folds)
            spreads = [by_class[name] for by_class in (self.iou, self.dice, self.boundary_iou)]
            classes.append([name, folds, *(_text(spread, folds) for spread in spreads)])
        return [
            Table(["run", "test images", "left out", "classes", "mean IoU"], [runs]),
            Table(["class", "folds", "IoU", "Dice", "boundary IoU"], [classes]),
            f"Mean IoU: {_text(self.mean_iou, len(self.folds))}, "
            f"as mean ± standard deviation over {len(self.folds)} folds",
            *self.notes,
        ]


def cross_validate(
    context: Context,
    dataset: Dataset,
    recipe: Recipe,
    folds: int,
    name: str | None = None,
) -> CrossValidationResult:
    """Trains and evaluates the runs NAME-fold1 and so on. The same call resumes them on the same folds."""
    recipe = recipe.changed({"data.train_splits": ["train"], "data.val_split": None})
    name = name or f"{run_name(dataset, recipe)}-of{folds}"
    runs = [f"{name}-fold{number}" for number in range(1, folds + 1)]
    results = []
    with in_use(dataset.folder):
        versions = fold_versions(context, dataset, folds)
        first = RunRecord.read_if_sound(RunFolder(context.workspace.run(runs[0])).record)
        if first and first.dataset_version != versions[0].manifest.version:
            versions = stored_folds(dataset, folds, first.dataset_version) or versions
        _check_parents(context, versions, recipe)
        for number, (run, version) in enumerate(zip(runs, versions, strict=True), 1):
            log.info("Fold %d of %d", number, folds)
            _, evaluated = train_and_evaluate(
                context, version, recipe, run, EvaluateOptions("test"), {"cross_validation": name}
            )
            results.append(evaluated)
    by_class = {
        metric: {
            name: _spread([getattr(fold.classes[index], metric) for fold in results])
            for index, name in enumerate(dataset.manifest.classes)
        }
        for metric in ("iou", "dice", "boundary_iou")
    }
    return CrossValidationResult(
        runs=runs,
        folds=results,
        mean_iou=_mean_iou(results),
        left_out=sum(fold.left_out for fold in results),
        notes=_notes(results),
        **by_class,
    )


def _check_parents(context: Context, versions: list[Dataset], recipe: Recipe) -> None:
    """Refuses, before any training, a teacher or a starting model that leaves a fold nothing to test on."""
    parents = recipe.train.parents()
    if not parents:
        return
    folders = [find_model(context.workspace, parent) for parent in parents]
    for version in versions:
        screening = screen(context, folders, version, "test", "if_no_others")
        if screening.is_flattered:
            raise InputError(
                "train.teacher" if recipe.train.teacher else "train.init_from",
                f"{' or '.join(parents)} was trained on {len(screening.seen):,} of the photos that the "
                "folds test on, which leaves one fold without any.",
                "leave the key out, or name a model that was trained on other photos.",
            )


def _mean_iou(folds: list[EvaluateResult]) -> Spread | None:
    """Over the same classes in every fold, so that a fold gains nothing by lacking a hard one."""
    ious = np.array([[entry.iou for entry in fold.classes] for fold in folds], float)  # None becomes NaN
    ious = ious[:, ~np.isnan(ious).all(axis=0)]
    if not ious.size:
        return None
    return _spread(np.where(np.isnan(ious), np.nanmean(ious, axis=0), ious).mean(axis=1).tolist())


def _notes(folds: list[EvaluateResult]) -> list[str]:
    notes = []
    if left_out := sum(fold.left_out for fold in folds):
        total = left_out + sum(fold.images for fold in folds)
        notes.append(f"Left out: {left_out:,} of the {total:,} images, which would flatter a model.")
    if unchecked := sorted({name for fold in folds for name in fold.unchecked}):
        notes.append(f"Possibly flattered: the training photos in {', '.join(unchecked)} are not known.")
    lacking = Counter(name for fold in folds for name in fold.absent_classes)
    if absent := [name for name, count in lacking.items() if count == len(folds)]:
        notes.append(f"No scored image shows {named(absent)}, so no mean covers them.")
    if scarce := [name for name, count in lacking.items() if count < len(folds)]:
        notes.append(f"Some folds lack {named(scarce)}. The mean IoU takes those from the other folds.")
    return notes


def _spread(values: Sequence[float | None]) -> Spread | None:
    defined = [value for value in values if value is not None]
    return (float(np.mean(defined)), float(np.std(defined, ddof=len(defined) > 1))) if defined else None


def _text(spread: Spread | None, folds: int) -> Formatted | None:
    """One fold has no standard deviation."""
    if spread is None:
        return None
    mean, deviation = (f"{100 * value:.1f}" for value in spread)
    return Formatted(f"{mean} ± {deviation}" if folds > 1 else mean)
