"""Recipes by name or from a file, with `--set` on top. A built-in recipe is a YAML file in this folder."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from scenelab.models.errors import InputError
from scenelab.models.nn.config import OWN_DETAILS
from scenelab.pipeline.recipe import AUTO, OPEN_KEYS, Recipe, nested
from scenelab.pipeline.storage.yaml_files import parse_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}

Layer = tuple[object, dict[str, Any]]
"""Values by dotted key, after where they came from."""


def load_recipe(
    reference: str | Path | Recipe,
    overrides: Sequence[str] = (),
    changes: dict[str, Any] | None = None,
    changed_by: object = None,
) -> Recipe:
    """Each override is KEY=VALUE, with a dotted key and a YAML value. They go on top of `changes`."""
    base, layers = _read(reference)
    layers.append((changed_by, changes or {}))
    for override in overrides:
        key, equals, text = override.partition("=")
        origin = f"--set {override}"
        if not equals:
            raise InputError(origin, "it has no value.", "write KEY=VALUE, such as train.epochs=10.")
        layers.append((origin, checked_keys({key.strip(): parse_yaml(text, origin)}, origin)))
    subject = changed_by or ("the recipe" if isinstance(reference, Recipe) else reference)
    if base is None:
        return _checked(layers, subject)
    own = {key: value for _, values in layers for key, value in values.items()}
    preset = checked_keys(parse_yaml(BUILT_IN[base].read_bytes(), base), base)
    if base == "default" and (own.get("train.init_from") or own.get("model.weights")):
        preset["model.backbone"] = AUTO
    if base == "default" and own.get("model.detail_backbone") not in (None, *OWN_DETAILS):
        del preset["train.detail_lr_scale"]  # which suits no pretrained weights
    if own.get("data.crop", AUTO) is None:
        preset.pop("data.rare_crops", None)
    return _checked([(BUILT_IN[base], preset), *layers], subject)


def default_recipe(source: str) -> str:
    from scenelab.pipeline.fetch.sources import is_built_in

    return "demo" if source == "demo" and is_built_in(source) else "default"


def recipe_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _read(reference: str | Path | Recipe) -> tuple[str | None, list[Layer]]:
    """The built-in recipe that it starts from, and what a file puts on top."""
    if isinstance(reference, Recipe):
        return None, [("the recipe", reference.flat())]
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
    if (base := content.pop("base", None)) not in (None, *BUILT_IN):
        raise InputError(
            path, f"its base, {base!r}, is no built-in recipe.", f"choose from {', '.join(BUILT_IN)}."
        )
    return base, [(path, checked_keys(content, path))]


def _checked(layers: list[Layer], subject: object) -> Recipe:
    values = {key: value for _, some in layers for key, value in some.items()}
    origins = {key: origin for origin, some in layers for key in some}
    try:
        return Recipe.model_validate(nested(values))
    except ValidationError as error:
        problem = error.errors()[0]
        place, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        key = next((key for key in values if f"{place}.".startswith(f"{key}.")), "")
        if not key:
            raise InputError(subject, f"{reason}.", "change one of these keys.") from error
        fix = f"{reason[0].lower()}{reason[1:]}{', or auto' * (key in OPEN_KEYS)}."
        raise InputError(origins[key], f"{key} cannot be {values[key]!r}.", fix) from error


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


def _nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word, sorted(known), n=1, cutoff=0)[0]
