"""`scenelab distill`: a small student learns from the labels and from a teacher, and both are scored."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from scenelab.jobs.run import evaluation_split
from scenelab.jobs.self_training import with_self_labelled
from scenelab.models.model import Model
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import EvaluateResult, evaluate, evaluation_on
from scenelab.pipeline.promotion.screening import screen
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table, shown
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.teach import Teacher
from scenelab.pipeline.tracker.model_lookup import find_model, pinned
from scenelab.pipeline.train import TrainResult, train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace, checked_name


class ModelSummary(BaseModel):
    model: str
    parameters: int
    mean_iou: float | None
    seconds_per_image: float
    """The median in its evaluation."""


class DistillResult(Result):
    train: TrainResult
    evaluate: EvaluateResult
    teacher: ModelSummary
    student: ModelSummary

    def parts(self) -> list[str | Table]:
        (*scores, report), run = self.evaluate.parts(), self.train
        rows = [
            [role, f"{own.parameters:,}", shown(own.mean_iou), f"{1000 * own.seconds_per_image:,.0f}"]
            for role, own in (("teacher", self.teacher), ("student", self.student))
        ]
        return [
            *scores,
            Table(["", "parameters", "mean IoU", "ms an image"], [rows]),
            f"Run:    {run.run}\nModel:  {run.model}\nMLflow: {run.mlflow_run_id}\n{report}",
        ]


def distill(
    workspace: Workspace,
    teacher: str | Path,
    dataset: Dataset,
    recipe: Recipe,
    name: str | None = None,
    unlabelled: str | None = None,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
    on_taught: Callable[[int, int], None] = lambda done, total: None,
) -> DistillResult:
    """Without a `name`, it follows from the teacher, the data and the recipe, so the same call resumes."""
    teacher, split = pinned(workspace, teacher), evaluation_split(dataset, recipe)
    taught, key = recipe.changed({"train.teacher": teacher}), Teacher.of(workspace, teacher, dataset).key
    inputs = [key, dataset.manifest.version, taught.identity(), unlabelled]
    name, trained_on = checked_name(name or f"{dataset.name}-student-{digest(inputs)[:6]}"), dataset
    if unlabelled:
        trained_on, taught = with_self_labelled(workspace, dataset, taught, name, unlabelled)
    trained = train(
        workspace, trained_on, taught, name, workers, on_step, on_embedded=on_embedded, on_taught=on_taught
    )
    pool = bounds(workers)[0] if workers else None
    engine, device = recipe.execution.engine, recipe.execution.device
    evaluated = evaluate(
        workspace,
        name,
        dataset,
        split,
        pool,
        on_image,
        engine=engine,
        device=device,
        keep_seen="if_no_others",
    )
    folders = {model: find_model(workspace, model) for model in (name, teacher)}
    screening = screen(workspace, list(folders.values()), dataset, split, "if_no_others", engine)

    def summary(model: str) -> ModelSummary:
        folder = folders[model]
        stored = evaluation_on(workspace, folder, dataset, screening, pool, on_image, engine, device)
        return ModelSummary(
            model=model,
            parameters=sum(weights.numel() for weights in Model.load(folder).network.parameters()),
            mean_iou=Scores.from_confusion(stored.total(), stored.classes).mean_iou,
            seconds_per_image=stored.seconds_per_image,
        )

    return DistillResult(train=trained, evaluate=evaluated, teacher=summary(teacher), student=summary(name))
