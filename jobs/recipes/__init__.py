"""Recipes by name or from a file, with `--set` on top. A built-in recipe is a YAML file in this folder."""

import difflib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from scenelab.models.errors import InputError
from scenelab.models.parts import allow
from scenelab.models.saved.migrations import REMOVED_KEYS, without_removed_keys
from scenelab.pipeline.recipe import AUTO, AUTO_KEYS, Recipe, StoredRecipe, flatten, nested
from scenelab.pipeline.storage.yaml_files import parse_yaml

log = logging.getLogger(__name__)

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
_SECTIONS_WITH_PARTS = Recipe().sections_with_parts()
ARGUMENT_KEYS = [
    f"{name}.{key}_args" for name, each in _SECTIONS_WITH_PARTS.items() for key in each.PART_KEYS
]
CODE_KEYS = [f"{name}.code" for name in _SECTIONS_WITH_PARTS]


class Layer(NamedTuple):
    """Values by dotted key, and where they came from. A later layer replaces the values of an earlier one."""

    origin: object
    values: dict[str, Any]


def load_recipe(
    reference: str | Path | Recipe,
    overrides: Sequence[str] = (),
    changes: dict[str, Any] | None = None,
    changed_by: object = None,
    folder: Path | None = None,
) -> Recipe:
    """Returns the checked recipe, with `changes` on top of it and `overrides` on top of those.

    Each override is KEY=VALUE, with a dotted key and a YAML value. Errors in `changes` name `changed_by`.
    The modules of its own parts may be imported from now on. They may lie in `folder`, or beside the recipe.
    """
    base, layers = _read(reference)
    layers += [Layer(changed_by, changes or {}), *map(_parsed_override, overrides)]
    if base is not None:
        layers.insert(0, _built_in(base, _merged(layers)))
    recipe = _checked(layers, changed_by or ("the recipe" if isinstance(reference, Recipe) else reference))
    if isinstance(reference, StoredRecipe):
        for name, section in recipe.sections_with_parts().items():
            if section.current_code() != section.code:
                log.warning("The code of your own %s part has changed since this run began", name)
        return recipe
    is_file = not isinstance(reference, Recipe) and str(reference) not in BUILT_IN
    beside = Path(str(reference)).expanduser().parent if is_file else None
    return _with_code(recipe, list(filter(None, [folder, beside])))


def default_recipe(source: str) -> str:
    """Returns the name of the recipe that a source trains with if none is given."""
    from scenelab.pipeline.fetch.sources import is_built_in

    return "demo" if source == "demo" and is_built_in(source) else "default"


def recipe_yaml(recipe: Recipe) -> str:
    """Returns a file with all its keys, which reads back as the same recipe."""
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def keys_of(overrides: Sequence[str], changes: dict[str, Any] | None = None) -> list[str]:
    """Returns the dotted keys that these arguments of `load_recipe` set."""
    return list(_merged([Layer(None, changes or {}), *map(_parsed_override, overrides)]))


def checked_keys(content: dict[Any, Any], origin: object, prefix: str = "") -> dict[str, Any]:
    """Returns the values by dotted key, or raises for an unknown key. An empty section changes nothing."""
    known = Recipe().flat()
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = f"{prefix}{name}"
        members = [other for other in known if other.startswith(f"{key}.")]
        if key in known or key in (*REMOVED_KEYS, *CODE_KEYS):
            values[key] = value
        elif any(f"{key}.".startswith(f"{arguments}.") for arguments in ARGUMENT_KEYS):
            values |= {} if key in ARGUMENT_KEYS and value is None else flatten({key: value})
        elif members and isinstance(value, dict | None):
            values |= checked_keys(value or {}, origin, f"{key}.")
        elif members:
            raise InputError(origin, f"{key} is a section.", f"set its keys, such as {members[0]}.")
        else:
            sections = {other.rpartition(".")[0] for other in known}
            elsewhere = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = _nearest(key, elsewhere or (sections if isinstance(value, dict) else known))
            raise InputError(origin, f"a recipe has no key {key}.", f"did you mean {nearest}?")
    return without_removed_keys(values, origin)


def _read(reference: str | Path | Recipe) -> tuple[str | None, list[Layer]]:
    """Returns the built-in recipe that it starts from, and what a file puts on top."""
    if isinstance(reference, Recipe):
        return None, [Layer("the recipe", reference.flat())]
    if str(reference) in BUILT_IN:
        return str(reference), []
    path = Path(reference).expanduser()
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
    base = content.pop("base", None)
    if base not in (None, *BUILT_IN):
        raise InputError(
            path, f"its base, {base!r}, is no built-in recipe.", f"choose from {', '.join(BUILT_IN)}."
        )
    return base, [Layer(path, checked_keys(content, path))]


def _built_in(name: str, given: dict[str, Any]) -> Layer:
    """Returns a built-in recipe's keys, but for those that would contradict what the user has `given`."""
    content = parse_yaml(BUILT_IN[name].read_bytes(), name)
    with_given_weights = content.pop("with_given_weights", {})
    values = checked_keys(content, name)
    if given.get("train.init_from") or given.get("model.weights"):
        values |= with_given_weights
    if given.get("data.crop", AUTO) is None:
        values.pop("data.rare_crops", None)
    return Layer(BUILT_IN[name], values)


def _parsed_override(override: str) -> Layer:
    key, equals, text = override.partition("=")
    origin = f"--set {override}"
    if not equals:
        raise InputError(origin, "it has no value.", "write KEY=VALUE, such as train.epochs=10.")
    return Layer(origin, checked_keys({key.strip(): parse_yaml(text, origin)}, origin))


def _merged(layers: list[Layer]) -> dict[str, Any]:
    """A layer that names another part also drops the arguments of the earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        dropped = tuple(
            f"{key}_args." for key, value in layer.values.items() if merged.get(key, value) != value
        )
        merged = {key: value for key, value in merged.items() if not key.startswith(dropped)} | layer.values
    return merged


def _with_code(recipe: Recipe, folders: list[Path]) -> Recipe:
    """Reads the modules of its own parts, and notes their digests in it."""
    sections = {}
    for name, section in recipe.sections_with_parts().items():
        for part in section.parts():
            allow(part.module, folders)
        sections[name] = section.model_copy(update={"code": section.current_code()})
    return recipe.model_copy(update=sections)


def _checked(layers: list[Layer], subject: object) -> Recipe:
    """A wrong value is blamed on the layer that set it, and keys that disagree on `subject`."""
    values = _merged(layers)
    try:
        return Recipe.model_validate(nested(values))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        key = next((key for key in values if f"{place}.".startswith(f"{key}.")), None)
        if key is None:
            raise InputError(subject, f"{reason}.", "change one of these keys.") from error
        origin = next(layer.origin for layer in reversed(layers) if key in layer.values)
        ending = ", or auto." if key in AUTO_KEYS else "."
        fix = f"{reason[0].lower()}{reason[1:]}{ending}"
        raise InputError(origin, f"{key} cannot be {values[key]!r}.", fix) from error


def _nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word, sorted(known), n=1, cutoff=0)[0]
