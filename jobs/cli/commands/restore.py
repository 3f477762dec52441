"""`scenelab restore`."""

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def restore(
    model: options.RegisteredModelArgument,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Rebuild a registered model in MLflow from the workspace, if MLflow has lost it."""
    with command(workspace, "restore") as (place, terminal):
        terminal.show(api.restore(model, workspace=place, progress=terminal.progress), json)
