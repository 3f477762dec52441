"""`scenelab recipe`."""

from typing import Annotated

from typer import Argument

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import explained
from scenelab.jobs.recipes import recipe_yaml


def recipe(
    name: Annotated[str, Argument(metavar="RECIPE", help=options.RECIPE_HELP)] = "default",
    overrides: options.SetOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Print a recipe with every key, as a start for your own."""
    with explained():
        print(recipe_yaml(api.load_recipe(name, overrides or ())), end="")
