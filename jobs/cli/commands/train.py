"""`scenelab train`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def train(
    data: options.DatasetOption,
    name: Annotated[str, Option(metavar="RUN", help="The run's name. Repeat the command to resume it.")],
    recipe: Annotated[str, Option("--recipe", metavar="RECIPE", help=options.RECIPE_HELP)] = "default",
    workers: options.TrainingWorkersOption = None,
    overrides: options.SetOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.RecipeEngineOption = None,
    unlabelled: options.UnlabelledOption = None,
) -> None:
    """Train a model on an ingested data set."""
    with command(workspace, "train") as (place, terminal):
        result = api.train(
            data,
            name,
            recipe=recipe,
            settings=overrides or (),
            workers=workers,
            unlabelled=unlabelled,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
