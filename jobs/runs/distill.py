"""`scenelab distill`: a small student learns from the labels and from a teacher, and both are scored."""

from pathlib import Path

from pydantic import BaseModel

from scenelab.jobs.runs.run import evaluation_split, run_lines
from scenelab.jobs.runs.self_training import with_self_labelled
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, EvaluateResult, evaluate, evaluation_on
from scenelab.pipeline.features.teacher import Teacher
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table, shown
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import checked_name
from scenelab.pipeline.tracking.model_lookup import find_model, pinned
from scenelab.pipeline.train.stage import TrainOptions, TrainResult, train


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
        *scores, report = self.evaluate.parts()
        rows = [
            [role, f"{model.parameters:,}", shown(model.mean_iou), f"{1000 * model.seconds_per_image:,.0f}"]
            for role, model in (("teacher", self.teacher), ("student", self.student))
        ]
        return [
            *scores,
            Table(["", "parameters", "mean IoU", "ms an image"], [rows]),
            run_lines(self.train, report),
        ]


def distill(
    context: Context,
    teacher: str | Path,
    dataset: Dataset,
    recipe: Recipe,
    name: str | None = None,
    unlabelled: str | None = None,
) -> DistillResult:
    """Trains a student of `teacher`, and evaluates both on the same images.

    Without a `name`, it follows from the teacher, the data and the recipe, so the same call resumes the run.
    """
    teacher = pinned(context.workspace, teacher)
    teacher_key = Teacher.of(context.workspace, teacher, dataset).key
    taught = recipe.changed({"train.teacher": teacher})
    inputs = [teacher_key, dataset.manifest.version, taught.identity(), unlabelled]
    name = checked_name(name or f"{dataset.name}-student-{digest(inputs)[:6]}")
    split = evaluation_split(dataset, recipe)

    trained_on = dataset
    if unlabelled:
        trained_on, taught = with_self_labelled(context, dataset, taught, name, unlabelled)
    trained = train(context, trained_on, taught, name, TrainOptions(then_evaluated=dataset.sizes()[split]))
    # On the version without the unlabelled photos, on which the teacher is scored too.
    evaluated = evaluate(context, name, dataset, EvaluateOptions(split, "if_no_others"))

    folders = {model: find_model(context.workspace, model) for model in (name, teacher)}
    screening = screen(context, list(folders.values()), dataset, split, "if_no_others")

    def summary(model: str) -> ModelSummary:
        folder = folders[model]
        stored = evaluation_on(context, folder, dataset, screening)
        return ModelSummary(
            model=model,
            parameters=sum(weights.numel() for weights in Model.load(folder).network.parameters()),
            mean_iou=Scores.from_confusion(stored.total(), stored.classes).mean_iou,
            seconds_per_image=stored.seconds_per_image,
        )

    return DistillResult(train=trained, evaluate=evaluated, teacher=summary(teacher), student=summary(name))
