"""`scenelab gc`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def gc(
    keep: Annotated[
        int, Option(min=0, metavar="N", help="Earlier champions, and earlier data versions, to keep of each.")
    ] = 1,
    keep_days: Annotated[float, Option(min=0, metavar="DAYS", help="Also keep whatever is younger.")] = 0,
    features: Annotated[bool, Option("--features", help="Remove all stored features too.")] = False,
    dry_run: options.DryRunOption = False,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Remove old challengers, old data versions and leftovers."""
    with command(workspace, "gc") as (place, terminal):
        result = api.gc(
            keep=keep,
            keep_days=keep_days,
            features=features,
            dry_run=dry_run,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
