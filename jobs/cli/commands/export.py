"""`scenelab export`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def export(
    model: options.ModelArgument,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    crf: options.CrfOption = True,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Write a model as ONNX, for images of any size."""
    with command(workspace, "export") as (place, terminal):
        result = api.export(model, out, crf=crf, workspace=place, progress=terminal.progress)
        terminal.show(result, json)
