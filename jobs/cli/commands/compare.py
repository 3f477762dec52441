"""`scenelab compare`."""

from typing import Annotated

from typer import Argument, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def compare(
    models: Annotated[
        list[str],
        Argument(metavar="RUN...", help="Finished runs, or other models. The first is the baseline."),
    ],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATASET", help="An ingested data set. Default: the first run's own."),
    ] = None,
    split: options.ComparedSplitOption = None,
    keep_seen: options.KeepSeenOption = False,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.EngineOption = "auto",
) -> None:
    """Write the comparison of any finished runs."""
    with command(workspace, "compare") as (place, terminal):
        result = api.compare(
            models,
            data,
            split=split,
            keep_seen=keep_seen,
            workers=workers,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
