"""`scenelab run`."""

from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def run(
    data: Annotated[str, Option(metavar="SOURCE", help=options.SOURCE_HELP)] = "demo",
    recipe: options.SourceRecipeOption = None,
    name: Annotated[
        str | None, Option(metavar="RUN", help="Default: made from the data and the recipe.")
    ] = None,
    workers: options.TrainingWorkersOption = None,
    overrides: options.SetOption = None,
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    skip_bad: options.SkipBadOption = False,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.RecipeEngineOption = None,
    unlabelled: options.UnlabelledOption = None,
) -> None:
    """Ingest, derive class weights, train and evaluate."""
    with command(workspace, "run") as (place, terminal):
        result = api.run(
            data,
            name,
            recipe=recipe,
            settings=overrides or (),
            workers=workers,
            format=format,
            dataset_yaml=dataset_yaml,
            categories=categories or (),
            containing=containing,
            skip_bad=skip_bad,
            unlabelled=unlabelled,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
