"""`scenelab run --folds`: one training and one evaluation for each fold."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from scenelab.jobs.run import run_name
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import EvaluateResult, evaluate
from scenelab.pipeline.folds import fold_versions
from scenelab.pipeline.promotion.photos import photos_of
from scenelab.pipeline.promotion.provenance import provenance
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

Spread = tuple[float, float]
"""The mean over the folds, and their standard deviation."""


class CrossValidationResult(Result):
    runs: list[str]
    folds: list[EvaluateResult]
    mean_iou: Spread | None
    iou: dict[str, Spread | None]
    """Of each class, over the folds that show it."""
    dice: dict[str, Spread | None]
    boundary_iou: dict[str, Spread | None]

    def parts(self) -> list[str | Table]:
        runs: list[list[Cell]] = [
            [run, fold.images, fold.mean_iou] for run, fold in zip(self.runs, self.folds, strict=True)
        ]
        classes: list[list[Cell]] = [
            [name, *(_text(own[name]) for own in (self.iou, self.dice, self.boundary_iou))]
            for name in self.iou
        ]
        return [
            Table(["run", "test images", "mean IoU"], [runs]),
            Table(["class", "IoU", "Dice", "boundary IoU"], [classes]),
            f"Mean IoU: {_text(self.mean_iou)}, as mean ± standard deviation over {len(self.folds)} folds",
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
    """The runs are NAME-fold1 and so on. The same call resumes them."""
    recipe, engine = (
        recipe.changed({"data.train_splits": ["train"], "data.val_split": None}),
        recipe.execution.engine,
    )
    name, runs, results = name or f"{run_name(workspace, dataset, recipe)}-of{folds}", [], []
    with in_use(dataset.folder):
        _check_teacher(workspace, dataset, recipe)
        for number, own in enumerate(fold_versions(workspace, dataset, folds, engine), 1):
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
        runs=runs, folds=results, mean_iou=_spread([f.mean_iou for f in results]), **by_class
    )


def _check_teacher(workspace: Workspace, dataset: Dataset, recipe: Recipe) -> None:
    if teacher := recipe.train.teacher:
        engine = recipe.execution.engine
        seen = provenance(workspace, find_model(workspace, teacher), engine).seen
        if count := sum(seen.recognises(photos_of(dataset, list(dataset.manifest.splits), engine))):
            raise InputError(
                "train.teacher",
                f"{teacher} was trained on {count:,} of the photos that the folds test on.",
                "leave the key out, or name a teacher that was trained on other photos.",
            )


def _spread(values: Sequence[float | None]) -> Spread | None:
    defined = [value for value in values if value is not None]
    return (float(np.mean(defined)), float(np.std(defined, ddof=len(defined) > 1))) if defined else None


def _text(spread: Spread | None) -> Formatted | None:
    return Formatted(f"{100 * spread[0]:.1f} ± {100 * spread[1]:.1f}") if spread else None
