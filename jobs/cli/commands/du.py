"""`scenelab du`."""

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def du(workspace: options.WorkspaceOption = None, json: options.JsonOption = False) -> None:
    """Show what takes the room in the workspace."""
    with command(workspace, "du") as (place, terminal):
        result = api.du(workspace=place, progress=terminal.progress)
        terminal.show(result, json)
