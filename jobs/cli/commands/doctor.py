"""`scenelab doctor`."""

from typing import Annotated

from typer import Exit, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def doctor(
    recipe: Annotated[
        str, Option("--recipe", metavar="RECIPE", help=f"Its weights are checked. {options.RECIPE_HELP}")
    ] = "default",
    engine: options.EngineOption = "auto",
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Check that this computer, or every node of a cluster, can train. Exits with 1 if not."""
    with command(workspace, "doctor") as (place, terminal):
        result = api.doctor(recipe=recipe, engine=engine, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
    raise Exit(0 if result.is_healthy else 1)
