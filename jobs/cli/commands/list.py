"""`scenelab list`."""

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def list_contents(workspace: options.WorkspaceOption = None, json: options.JsonOption = False) -> None:
    """List the workspace's data sets, runs and registered models."""
    with command(workspace, "list") as (place, terminal):
        result = api.inventory(workspace=place, progress=terminal.progress)
        terminal.show(result, json)
