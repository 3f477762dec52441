"""Turns the arguments `recipe` and `settings` into a checked recipe."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from scenelab.api import options
from scenelab.api.declarations import checked
from scenelab.jobs import recipes
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage.workspace import Workspace


@checked
def load_recipe(
    recipe: options.RecipeReference = "default",
    settings: options.Settings = (),
    *,
    engine: options.RecipeEngine = None,
) -> Recipe:
    """Returns a checked `Recipe`. Its `flat()` gives all keys, and `changed({...})` a changed copy."""
    overrides, changes = _overrides_and_changes(settings)
    if engine is not None:
        overrides.append(f"execution.engine={engine}")
    return recipes.load_recipe(recipe, overrides, changes, "settings" if changes else None)


def stored_recipe(
    workspace: Workspace, name: str | None, settings: options.Settings, unlabelled: str | Path | None
) -> Recipe | None:
    """Returns the recipe of the run `name`, if it exists and the `settings` ask for no other model."""
    from scenelab.jobs.runs.resume import recipe_to_resume

    keys = recipes.keys_of(*_overrides_and_changes(settings))
    return recipe_to_resume(workspace, name, keys, unlabelled is not None)


def stored_fold_recipe(workspace: Workspace, name: str | None, settings: options.Settings) -> Recipe | None:
    """Does the same for the cross-validation `name`, whose folds are runs."""
    return stored_recipe(workspace, f"{name}-fold1", settings, None) if name else None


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


def _overrides_and_changes(settings: options.Settings) -> tuple[list[str], dict[str, Any]]:
    """Returns the settings either as texts KEY=VALUE, or as values by dotted key."""
    if not isinstance(settings, Mapping):
        return options.listed(settings), {}
    values = recipes.checked_keys(dict(settings), "settings")
    return [], {key: fspath(value) if isinstance(value, PathLike) else value for key, value in values.items()}
