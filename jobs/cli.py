"""The command line. Each command parses, calls a stage and prints.

Stages are imported inside the commands, so that help and a mistyped recipe answer at once.
"""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from scenelab.jobs import (
    data_commands,
    job_commands,
    model_commands,
    options,
    potentials,
    retrain_commands,
    study_commands,
)
from scenelab.jobs.options import RECIPE_HELP
from scenelab.jobs.recipes import load_recipe, recipe_yaml
from scenelab.jobs.terminal import Terminal, command, explained
from scenelab.models.views import SINGLE_PASS, Views

if TYPE_CHECKING:
    from scenelab.pipeline.evaluate import EvaluateResult


app = Typer(
    help="Turns labelled images into a scene-labeling model and its per-class tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data_commands.app)
app.add_typer(model_commands.app)
app.add_typer(study_commands.app)
app.add_typer(retrain_commands.app)
app.add_typer(job_commands.app)
app.add_typer(potentials.app, name="potentials")


@app.command()
def run(
    data: Annotated[str, Option(metavar="SOURCE", help=options.SOURCE_HELP)] = "demo",
    recipe: options.SourceRecipeOption = None,
    name: Annotated[
        str | None, Option(metavar="RUN", help="Default: made from the data and the recipe.")
    ] = None,
    workers: options.TrainingWorkersOption = None,
    overrides: options.SetOption = None,
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    skip_bad: options.SkipBadOption = False,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Ingest, derive class weights, train and evaluate."""
    with command(workspace, "run") as (place, terminal):
        from scenelab.pipeline.sources import check_exists

        settings = load_recipe(recipe or options.default_recipe(data), overrides or ())
        check_exists(data)
        from scenelab.jobs.main_job import run
        from scenelab.pipeline.formats.base import Selection

        chosen = Selection(tuple(categories or ()), containing)
        result = run(
            place,
            data,
            settings,
            name,
            workers,
            format,
            terminal.on_step,
            terminal.on_image,
            chosen,
            dataset_yaml,
            skip_bad,
        )
        if json:
            return terminal.json(result.model_dump())
        _print_evaluation(terminal, result.evaluate)
        if result.potentials:
            potentials.print_diagnosis(terminal, result.potentials)
        terminal.out.print(
            f"Run:    {result.train.run}\nModel:  {result.train.model}\nMLflow: {result.train.mlflow_run_id}"
        )
        terminal.out.print(f"Report: {result.evaluate.report}")


@app.command()
def train(
    data: options.DatasetOption,
    name: Annotated[str, Option(metavar="RUN", help="The run's name. Repeat the command to resume it.")],
    recipe: Annotated[str, Option("--recipe", metavar="RECIPE", help=RECIPE_HELP)] = "default",
    workers: options.TrainingWorkersOption = None,
    overrides: options.SetOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Train a model on an ingested data set."""
    with command(workspace, "train") as (place, terminal):
        settings = load_recipe(recipe, overrides or ())
        from scenelab.pipeline.datasets import Dataset

        dataset = Dataset.open(place, data)
        from scenelab.pipeline.train import train

        result = train(place, dataset, settings, name, workers, terminal.on_step)
        if json:
            return terminal.json(result.model_dump())
        terminal.out.print(f"Loss:   {result.losses[-1]:.4f} after epoch {len(result.losses)}")
        terminal.out.print(f"Model:  {result.model}\nMLflow: {result.mlflow_run_id}")


@app.command()
def evaluate(
    model: options.ModelArgument,
    data: options.DatasetOption,
    split: Annotated[str, Option("--split", metavar="SPLIT", help="The split to evaluate on.")] = "test",
    crf: options.CrfOption = True,
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Leave out the pixels of classes that the model lacks.")
    ] = False,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    flip: options.FlipOption = False,
    scales: options.ScaleOption = None,
) -> None:
    """Score a model on a split, and write its tables and report."""
    with command(workspace, "evaluate") as (place, terminal):
        from scenelab.pipeline.datasets import Dataset

        views, dataset = Views(flip, scales or ()), Dataset.open(place, data)
        from scenelab.pipeline.evaluate import evaluate

        result = evaluate(
            place, model, dataset, split, workers, terminal.on_image, crf, ignore_unknown, views
        )
        if json:
            return terminal.json(result.model_dump())
        _print_evaluation(terminal, result)
        if views != SINGLE_PASS:
            terminal.out.print(f"Each image was seen at {views}.")
        terminal.out.print(f"Report: {result.report}")


@app.command()
def recipe(
    name: Annotated[str, Argument(metavar="RECIPE", help=RECIPE_HELP)] = "default",
    overrides: options.SetOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Print a recipe with every key, as a start for your own."""
    with explained():
        print(recipe_yaml(load_recipe(name, overrides or ())), end="")


@app.command("list")
def list_contents(workspace: options.WorkspaceOption = None, json: options.JsonOption = False) -> None:
    """List the workspace's data sets, runs and registered models."""
    with command(workspace, "list") as (place, terminal):
        from scenelab.jobs.inventory import take_inventory

        found = take_inventory(place)
        if json:
            return terminal.json(found.model_dump())
        for table in found.tables():
            terminal.table(table)
        if not found.tables():
            terminal.out.print(f"{place.store} holds nothing yet.")


@app.command()
def ui(
    port: Annotated[int, Option(min=1, max=65535, help="The port, on 127.0.0.1 only.")] = 5000,
    browser: Annotated[bool, Option(help="Open a browser.")] = True,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Open MLflow on the workspace's runs."""
    from scenelab.jobs.ui import serve

    with command(workspace, "ui") as (place, _):
        serve(place, port, browser)


def _print_evaluation(terminal: Terminal, result: "EvaluateResult") -> None:
    terminal.out.print(f"{result.images} images of {result.split} in {result.dataset}")
    terminal.table(result.table)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    app(prog_name="scenelab")
