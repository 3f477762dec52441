"""`scenelab evaluate`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def evaluate(
    model: options.ModelArgument,
    data: options.DatasetOption,
    split: Annotated[str, Option("--split", metavar="SPLIT", help="The split to evaluate on.")] = "test",
    crf: options.CrfOption = True,
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Leave out the pixels of classes that the model lacks.")
    ] = False,
    keep_seen: options.KeepSeenOption = False,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    flip: options.FlipOption = False,
    scales: options.ScaleOption = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Score a model on a split, and write its tables and report."""
    with command(workspace, "evaluate") as (place, terminal):
        result = api.evaluate(
            model,
            data,
            split=split,
            crf=crf,
            flip=flip,
            scales=scales or (),
            ignore_unknown=ignore_unknown,
            keep_seen=keep_seen,
            workers=workers,
            engine=engine,
            device=device,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
