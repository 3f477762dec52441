"""`scenelab ingest`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def ingest(
    source: options.SourceArgument,
    name: Annotated[str, Option(metavar="DATASET", help="The name to store it under.")],
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    skip_bad: options.SkipBadOption = False,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.EngineOption = "auto",
) -> None:
    """Store labelled images as a version of a data set."""
    with command(workspace, "ingest") as (place, terminal):
        result = api.ingest(
            source,
            name,
            format=format,
            dataset_yaml=dataset_yaml,
            categories=categories or (),
            containing=containing,
            skip_bad=skip_bad,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
