"""Turns the arguments `recipe` and `settings` into a checked recipe."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path

from scenelab.api import options
from scenelab.api.declarations import checked
from scenelab.jobs import recipes
from scenelab.pipeline.recipe import Recipe


@checked
def load_recipe(
    recipe: options.RecipeReference = "default",
    settings: options.Settings = (),
    *,
    engine: options.RecipeEngine = None,
) -> Recipe:
    """Returns a checked `Recipe`. Its `flat()` gives all keys, and `changed({...})` a changed copy."""
    overrides: list[str] = []
    changes = {}
    if isinstance(settings, Mapping):
        values = recipes.checked_keys(dict(settings), "settings")
        changes = {key: fspath(v) if isinstance(v, PathLike) else v for key, v in values.items()}
    else:
        overrides = options.listed(settings)
    if engine is not None:
        overrides.append(f"execution.engine={engine}")
    return recipes.load_recipe(recipe, overrides, changes, "settings" if changes else None)


def recipe_for_source(
    source: str | Path,
    recipe: options.RecipeReference | None,
    settings: options.Settings,
    engine: options.RecipeEngine,
) -> Recipe:
    """Loads the recipe of a job that starts from a source, and refuses a source that is not there."""
    from scenelab.pipeline.fetch.sources import check_exists

    loaded = load_recipe(recipe or recipes.default_recipe(str(source)), settings, engine=engine)
    check_exists(str(source))
    return loaded
