"""`scenelab export`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def export(
    model: options.ModelArgument,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    data: Annotated[
        str | None,
        Option(metavar="DATASET", help="The ingested data set to try it on. Default: the model's own."),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="Take one image of this size. Default: any images.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Compute in 8 bits, calibrated on training photos.")] = False,
    max_loss: Annotated[
        float, Option(metavar="FRACTION", help="The most mean IoU that --int8 may lose on validation data.")
    ] = 0.01,
    probabilities: Annotated[
        bool, Option("--probabilities/--labels-only", help="Labels alone take less time and memory.")
    ] = True,
    crf: options.CrfOption = True,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Write a model as ONNX, and check it against predict."""
    with command(workspace, "export") as (place, terminal):
        result = api.export(
            model,
            out,
            crf=crf,
            data=data,
            size=size,
            int8=int8,
            max_loss=max_loss,
            probabilities=probabilities,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
