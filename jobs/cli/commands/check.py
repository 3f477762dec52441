"""`scenelab check`."""

from typer import Exit

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def check(
    source: options.SourceArgument,
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.EngineOption = "auto",
) -> None:
    """Find every problem in labelled images, and draw the labels."""
    with command(workspace, "check") as (place, terminal):
        result = api.check(
            source,
            format=format,
            dataset_yaml=dataset_yaml,
            categories=categories or (),
            containing=containing,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
    raise Exit(2 if result.errors else 0)
