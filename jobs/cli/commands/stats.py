"""`scenelab stats`."""

from typing import Annotated

from typer import Argument, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def stats(
    dataset: Annotated[str, Argument(metavar="DATASET", help=options.DATASET_HELP)],
    splits: Annotated[
        list[str] | None, Option("--split", metavar="SPLIT", help="Repeatable. Default: train.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.EngineOption = "auto",
) -> None:
    """Class frequencies, the threshold η and the rare-class weights."""
    with command(workspace, "stats") as (place, terminal):
        result = api.stats(
            dataset, splits=splits or (), engine=engine, workspace=place, progress=terminal.progress
        )
        terminal.show(result, json)
