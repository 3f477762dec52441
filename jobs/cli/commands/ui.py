"""`scenelab ui`."""

from typing import Annotated

from typer import Option

from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def ui(
    port: Annotated[int, Option(min=1, max=65535, help="The port, on 127.0.0.1 only.")] = 5000,
    browser: Annotated[bool, Option(help="Open a browser.")] = True,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Open MLflow on the workspace's runs."""
    from scenelab.pipeline.tracking.ui import serve

    with command(workspace, "ui") as (place, _):
        serve(place, port, browser)
