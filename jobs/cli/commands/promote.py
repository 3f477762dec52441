"""`scenelab promote`."""

from typing import Annotated

from typer import Argument

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def promote(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run's name.")],
    model: options.RegisteredModelOption,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Make a run the champion, with no contest."""
    with command(workspace, "promote") as (place, terminal):
        result = api.promote(run, model, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
