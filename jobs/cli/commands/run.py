"""`scenelab run`."""

from typing import Annotated, Any

from typer import Option

from scenelab import api
from scenelab.api.training import recipe_for
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command
from scenelab.models.errors import InputError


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
    folds: Annotated[
        int | None, Option(min=2, metavar="K", help="Cross-validate by group, over the images of all splits.")
    ] = None,
) -> None:
    """Ingest, derive class weights, train and evaluate."""
    with command(workspace, "run") as (place, terminal):
        reading: dict[str, Any] = {
            "format": format,
            "dataset_yaml": dataset_yaml,
            "categories": categories or (),
            "containing": containing,
            "skip_bad": skip_bad,
        }
        common: dict[str, Any] = {"workspace": place, "progress": terminal.progress}
        training: dict[str, Any] = common | {
            "settings": overrides or (),
            "workers": workers,
            "engine": engine,
        }
        if folds and unlabelled:
            raise InputError("--folds", "it does not go with --unlabelled.", "leave one of them out.")
        if folds:
            from scenelab.pipeline.fetch.sources import source_name

            loaded = recipe_for(data, recipe, overrides or (), engine)
            stored = api.ingest(data, source_name(data), engine=loaded.execution.engine, **reading, **common)
            reference = f"{stored.dataset}@{stored.version}"
            terminal.show(api.cross_validate(reference, folds, name, recipe=loaded, **training), json)
            return
        result = api.run(data, name, recipe=recipe, unlabelled=unlabelled, **reading, **training)
        terminal.show(result, json)
