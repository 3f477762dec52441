"""`scenelab status`."""

from typing import Annotated

from typer import Exit, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def status(
    model: options.RegisteredModelArgument,
    max_days: Annotated[
        float | None,
        Option(
            min=0, max=9999, metavar="DAYS", help="Call it overdue if no retraining has ended in this time."
        ),
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Tell how a model's retraining is doing. Exits with 1 if it failed, 3 if held and 4 if overdue."""
    with command(workspace, "status") as (place, terminal):
        result = api.status(model, max_days=max_days, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
    raise Exit(result.exit_status)
