"""Recipes by name or from a file, with `--set` on top. A built-in recipe is a YAML file in this folder."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.yaml_files import parse_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_recipe(
    reference: str | Path,
    overrides: Sequence[str] = (),
    changes: dict[str, Any] | None = None,
    changed_by: object = None,
) -> Recipe:
    """Each override is KEY=VALUE, with a dotted key and a YAML value. They go on top of `changes`."""
    path = BUILT_IN.get(str(reference)) or Path(reference).expanduser()
    try:
        content = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise InputError(
            reference,
            f"this is neither a built-in recipe nor a readable file ({error.strerror}).",
            f"did you mean {_nearest(str(reference), BUILT_IN)}? Built in: {', '.join(BUILT_IN)}.",
        ) from error
    if not isinstance(content, dict):
        raise InputError(path, "it holds no keys.", "start from what `scenelab recipe default` prints.")
    values = checked_keys(content, path)
    origins: dict[str, object] = dict.fromkeys(values, path)
    values |= changes or {}
    origins |= dict.fromkeys(changes or {}, changed_by)
    for override in overrides:
        key, equals, text = override.partition("=")
        origin = f"--set {override}"
        if not equals:
            raise InputError(origin, "it has no value.", "write KEY=VALUE, such as train.epochs=10.")
        changed = checked_keys({key.strip(): parse_yaml(text, origin)}, origin)
        values |= changed
        origins |= dict.fromkeys(changed, origin)
    try:
        return Recipe.model_validate(_nested(values))
    except ValidationError as error:
        problem = error.errors()[0]
        place, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        key = next((key for key in values if f"{place}.".startswith(f"{key}.")), "")
        if not key:
            raise InputError(changed_by or reference, f"{reason}.", "change one of these keys.") from error
        raise InputError(
            origins[key], f"{key} cannot be {values[key]!r}.", f"{reason[0].lower()}{reason[1:]}."
        ) from error


def recipe_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def checked_keys(content: dict[Any, Any], origin: object, prefix: str = "") -> dict[str, Any]:
    """The values by dotted key. A section with nothing in it changes nothing."""
    known = Recipe().flat()
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = f"{prefix}{name}"
        members = [other for other in known if other.startswith(f"{key}.")]
        if key in known:
            values[key] = value
        elif members and isinstance(value, dict | None):
            values |= checked_keys(value or {}, origin, f"{key}.")
        elif members:
            raise InputError(origin, f"{key} is a section.", f"set its keys, such as {members[0]}.")
        else:
            sections = {other.rpartition(".")[0] for other in known}
            elsewhere = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = _nearest(key, elsewhere or (sections if isinstance(value, dict) else known))
            raise InputError(origin, f"a recipe has no key {key}.", f"did you mean {nearest}?")
    return values


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return nested


def _nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word, sorted(known), n=1, cutoff=0)[0]
