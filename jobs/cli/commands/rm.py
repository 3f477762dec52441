"""`scenelab rm`."""

from typing import Annotated

from typer import Argument

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def rm(
    name: Annotated[str, Argument(metavar="NAME", help="A run, or a data version as NAME@VERSION.")],
    dry_run: options.DryRunOption = False,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Remove a run or a data version, unless a champion, a rollback or a job needs it."""
    with command(workspace, "rm") as (place, terminal):
        result = api.rm(name, dry_run=dry_run, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
