"""`scenelab distill`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def distill(
    model: options.ModelArgument,
    data: options.DatasetOption,
    name: Annotated[
        str | None, Option(metavar="RUN", help="The run's name. Default: it follows from the other options.")
    ] = None,
    recipe: Annotated[
        str, Option("--recipe", metavar="RECIPE", help=f"The student's. {options.RECIPE_HELP}")
    ] = "student",
    unlabelled: Annotated[
        str | None, Option(metavar="SOURCE", help="Further photos, on which the student learns from MODEL.")
    ] = None,
    workers: options.TrainingWorkersOption = None,
    overrides: options.SetOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.RecipeEngineOption = None,
) -> None:
    """Train a small, fast student on the labels and on MODEL's probabilities."""
    with command(workspace, "distill") as (place, terminal):
        result = api.distill(
            model,
            data,
            name,
            recipe=recipe,
            settings=overrides or (),
            unlabelled=unlabelled,
            workers=workers,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
