"""`scenelab run --folds`: one training and one evaluation for each fold."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from scenelab.jobs.run import run_name
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import EvaluateResult, evaluate
from scenelab.pipeline.folds import fold_versions, stored_folds
from scenelab.pipeline.promotion.screening import screen
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.scores.coverage import named
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

Spread = tuple[float, float]
"""The mean over the folds, and their standard deviation."""


class CrossValidationResult(Result):
    runs: list[str]
    folds: list[EvaluateResult]
    mean_iou: Spread | None
    """Where a fold lacks a class, it counts with that class's mean over the other folds."""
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
    workspace: Workspace,
    dataset: Dataset,
    recipe: Recipe,
    folds: int,
    name: str | None = None,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
) -> CrossValidationResult:
    """The runs are NAME-fold1 and so on. The same call resumes them, on the folds that they began with."""
    recipe, engine = (
        recipe.changed({"data.train_splits": ["train"], "data.val_split": None}),
        recipe.execution.engine,
    )
    name, runs, results = name or f"{run_name(workspace, dataset, recipe)}-of{folds}", [], []
    with in_use(dataset.folder):
        versions = fold_versions(workspace, dataset, folds, engine)
        first = RunRecord.read_if_sound(RunFolder(workspace.run(f"{name}-fold1")).record)
        if first and first.dataset_version != versions[0].manifest.version:
            versions = stored_folds(dataset, folds, first.dataset_version) or versions
        _check_parents(workspace, versions, recipe)
        for number, own in enumerate(versions, 1):
            log.info("Fold %d of %d", number, folds)
            tested, tags = own.sizes()["test"], {"cross_validation": name}
            trained = train(
                workspace, own, recipe, f"{name}-fold{number}", workers, on_step, tags, 1, on_embedded, tested
            )
            pool, device = bounds(workers)[0] if workers else None, recipe.execution.device
            results.append(
                evaluate(workspace, trained.model, own, "test", pool, on_image, engine=engine, device=device)
            )
            runs.append(trained.run)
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


def _check_parents(workspace: Workspace, versions: list[Dataset], recipe: Recipe) -> None:
    """Refuses, before any training, a teacher or a starting model that leaves a fold nothing to test on."""
    parents = recipe.train.parents()
    folders = [find_model(workspace, parent) for parent in parents]
    for version in versions if parents else ():
        screening = screen(workspace, folders, version, "test", "if_no_others", recipe.execution.engine)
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
