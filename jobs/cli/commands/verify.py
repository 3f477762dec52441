"""`scenelab verify`."""

from typing import Annotated

from typer import Exit, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def verify(
    repair: Annotated[bool, Option("--repair", help="Mend what has a copy, or can be made again.")] = False,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Check every stored file against its checksum. Exits with 1 if any is damaged."""
    with command(workspace, "verify") as (place, terminal):
        result = api.verify(repair=repair, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
    raise Exit(0 if result.is_sound else 1)
