"""`scenelab audit`."""

from typing import Annotated

from typer import Argument, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def audit(
    data: Annotated[str, Argument(metavar="DATASET", help=options.DATASET_HELP)],
    splits: Annotated[
        list[str] | None, Option("--split", metavar="SPLIT", help="Audit this one. Repeatable. Default: all.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="The images to show, and to write drafts of.")] = 30,
    format: options.DraftFormatOption = None,
    out: Annotated[str, Option(metavar="FOLDER", help="Where to write drafts-FORMAT/.")] = ".",
    recipe: Annotated[
        str,
        Option("--recipe", metavar="RECIPE", help=f"Its backbone gives the features. {options.RECIPE_HELP}"),
    ] = "quick",
    overrides: options.SetOption = None,
    engine: options.RecipeEngineOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Rank the images by how surely their labels are wrong. It changes no label."""
    with command(workspace, "audit") as (place, terminal):
        result = api.audit(
            data,
            splits=splits or (),
            top=top,
            format=format,
            out=out,
            recipe=recipe,
            settings=overrides or (),
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
