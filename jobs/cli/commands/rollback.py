"""`scenelab rollback`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def rollback(
    model: options.RegisteredModelArgument,
    to: Annotated[
        int | None, Option(min=1, metavar="VERSION", help="Default: the one that the champion replaced.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Make an earlier version the champion again."""
    with command(workspace, "rollback") as (place, terminal):
        result = api.rollback(model, to=to, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
