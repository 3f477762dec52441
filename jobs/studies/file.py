"""A study's YAML file, read and checked. A built-in study is such a file in this folder."""

import difflib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from scenelab.jobs import recipes
from scenelab.jobs.studies.ranges import MOST_TRIALS, ranges_joined, sampled
from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import flatten
from scenelab.pipeline.storage.yaml_files import parse_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
KEYS = (
    "recipe",
    "set",
    "grid",
    "variants",
    "seeds",
    "baseline",
    "claims",
    "budgets",
    "search",
    "trials",
    "early_stopping",
)
DEFAULT_TRIALS = 16


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: str | None
    """A built-in name or a path. None for the study's recipe."""
    values: dict[str, Any]
    """By dotted key."""
    start: str | None = None
    """The variant whose model it starts from."""

    def changed_by(self, other: "Variant") -> "Variant":
        return Variant(
            self.name, other.recipe or self.recipe, self.values | other.values, other.start or self.start
        )


@dataclass(frozen=True)
class StudyFile:
    path: Path
    recipe: str
    variants: list[Variant]
    seeds: list[int] | None
    baseline: str
    claims: dict[str, tuple[str, str]]
    """For each sentence, the variant that should be ahead and the one that it is held against."""
    searched: dict[str, dict[str, Any]]
    """In a search, the values that each variant tries. Otherwise it is empty."""
    stops_early: bool


def read_study(reference: str | Path, budget: str | None = None) -> StudyFile:
    """Reads and checks a built-in study or a file, with the changes of one of its budgets."""
    path = BUILT_IN.get(str(reference)) or Path(reference).expanduser()
    try:
        content = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise InputError(
            reference,
            f"this is neither a built-in study nor a readable file ({error.strerror}).",
            f"give a YAML file, or one of {', '.join(BUILT_IN)}.",
        ) from error
    if not isinstance(content, dict):
        raise InputError(
            path, "it holds no keys.", "write `grid: {model.context: [enn, dag8]}`, for example."
        )
    for key in content:
        if key not in KEYS:
            near = difflib.get_close_matches(str(key), KEYS, 1)
            fix = f"did you mean {near[0]}?" if near else f"use {', '.join(KEYS)}. Recipe keys go under set."
            raise InputError(path, f"a study has no key {key}.", fix)
    shared = recipes.checked_keys(_mapping(content.get("set"), "set", path), path)
    variants = _variants(content, path)
    searched = {variant.name: variant.values for variant in variants if content.get("search")}
    names = [variant.name for variant in variants]
    varied = set() if content.get("variants") else set(variants[0].values)
    variants = [replace(variant, values=shared | variant.values) for variant in variants]
    if budget is not None:
        variants = _within_budget(variants, _budget(content.get("budgets"), budget, path), varied, path)
    claims = _claims(content.get("claims"), path)
    baseline = value_text(content["baseline"]) if "baseline" in content else names[0]
    for name in (baseline, *(variant.start for variant in variants), *itertools.chain(*claims.values())):
        if name is not None and name not in names:
            raise InputError(path, f"it has no variant {name!r}.", f"choose from {', '.join(names)}.")
    recipe = _recipe(content.get("recipe"), path) or "default"
    stops_early = bool(searched) and content.get("early_stopping", True)
    seeds = _seeds(content.get("seeds"), path)
    return StudyFile(path, recipe, variants, seeds, baseline, claims, searched, stops_early)


def matching(names: Sequence[str], pattern: str, origin: str) -> list[str]:
    """Returns the variants' names that match a pattern, in which * is a wildcard. At least one must."""
    if found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return found
    raise InputError(origin, f"no variant is named {pattern}.", f"choose from {'; '.join(names)}.")


def _budget(section: object, name: str, path: Path) -> dict[Any, Any]:
    """Returns the budget's changes, each under a pattern for the variants that it is meant for."""
    budgets = {value_text(key): changes for key, changes in _mapping(section, "budgets", path).items()}
    if name not in budgets:
        fix = f"choose from {', '.join(budgets)}." if budgets else "leave --budget out."
        raise InputError(path, f"it has no budget {name!r}.", fix)
    return _mapping(budgets[name], f"the budget {name}", path)


def _within_budget(
    variants: list[Variant], budget: dict[Any, Any], varied: set[str], path: Path
) -> list[Variant]:
    """Applies the changes in their order. The keys that a grid or a search has `varied` must stay."""
    names = [variant.name for variant in variants]
    origin = f"{path}, in the budget"
    for pattern, entry in budget.items():
        if pattern == "set" or not isinstance(entry, dict):
            fix = 'put its keys under a pattern for the variants, as in `"*": {train.epochs: 2}`.'
            raise InputError(origin, f"{pattern} is no pattern with changes.", fix)
        if entry.get("from", "") is None:
            raise InputError(origin, "it cannot take a `from` away.", "name the variant to start from.")
        changed = matching(names, value_text(pattern), origin)
        (change,) = _named({pattern: entry}, path)
        if both := sorted(varied & set(change.values)):
            raise InputError(origin, f"the study itself varies {both[0]}.", "leave it out of one of the two.")
        variants = [each.changed_by(change) if each.name in changed else each for each in variants]
    return variants


def _claims(section: object, path: Path) -> dict[str, tuple[str, str]]:
    claims = {}
    for sentence, pair in _mapping(section, "claims", path).items():
        if not isinstance(pair, list) or len(pair) != 2 or pair[0] == pair[1]:
            fix = "write [AHEAD, BEHIND], the better one first. A name with a comma needs quotes."
            raise InputError(path, f"the claim {sentence!r} does not name two variants.", fix)
        claims[value_text(sentence)] = value_text(pair[0]), value_text(pair[1])
    return claims


def _variants(content: dict[Any, Any], path: Path) -> list[Variant]:
    if sum(bool(content.get(key)) for key in ("grid", "variants", "search")) != 1:
        raise InputError(path, "a study has `grid`, `variants` or `search`.", "give exactly one of them.")
    for key in ("baseline", "claims") if content.get("search") else ("trials", "early_stopping"):
        if key in content:
            raise InputError(path, f"`{key}` has no meaning in this kind of study.", "leave it out.")
    if content.get("search"):
        return _search(content, path)
    return _grid(content["grid"], path) if content.get("grid") else _named(content["variants"], path)


def _search(content: dict[Any, Any], path: Path) -> list[Variant]:
    trials = content.get("trials", DEFAULT_TRIALS)
    if type(trials) is not int or not 1 <= trials <= MOST_TRIALS:
        raise InputError(path, f"trials cannot be {trials!r}.", f"give a number from 1 to {MOST_TRIALS}.")
    if not isinstance(content.get("early_stopping", True), bool):
        raise InputError(path, "early_stopping is a switch.", "write true or false.")
    space = ranges_joined(_columns(content["search"], "search", path))
    return _named_by(list(space), sampled(space, trials, path))


def _columns(section: object, kind: str, path: Path) -> dict[str, Any]:
    """Returns what a grid or a search gives for each dotted key."""
    columns = _mapping(section, kind, path)
    if "recipe" in columns:
        raise InputError(
            path, f"a {kind} cannot vary the recipe.", "write `variants: {NAME: {recipe: …}, …}`."
        )
    return recipes.checked_keys(columns, path)


def _grid(grid: object, path: Path) -> list[Variant]:
    columns = _columns(grid, "grid", path)
    for key, values in columns.items():
        if not isinstance(values, list) or not values:
            raise InputError(path, f"{key} has no list of values.", "write one, or move the key under set.")
    varied = [key for key, values in columns.items() if len(values) > 1] or list(columns)
    cells = [dict(zip(columns, cell, strict=True)) for cell in itertools.product(*columns.values())]
    return _named_by(varied, cells)


def _named_by(varied: list[str], cells: list[dict[str, Any]]) -> list[Variant]:
    """Returns a variant for each cell, which is named by its values of the keys that vary."""
    ends = [key.rpartition(".")[2] for key in varied]
    shown = dict(zip(varied, ends if len(set(ends)) == len(ends) else varied, strict=True))
    return [
        Variant(", ".join(f"{shown[key]}={value_text(cell[key])}" for key in varied), None, cell)
        for cell in cells
    ]


def _named(variants: object, path: Path) -> list[Variant]:
    found = []
    for name, entry in _mapping(variants, "variants", path).items():
        if type(name) not in (str, int):
            raise InputError(path, f"YAML reads a variant's name as {name}.", "put the name in quotes.")
        values = dict(_mapping(entry, f"the variant {name}", path))
        recipe = _recipe(values.pop("recipe", None), path)
        start = values.pop("from", None)
        values |= flatten(_mapping(values.pop("set", None), f"the set of {name}", path))
        checked = recipes.checked_keys(values, f"{path}, in the variant {name}")
        found.append(Variant(value_text(name), recipe, checked, None if start is None else value_text(start)))
    return found


def _recipe(value: object, study: Path) -> str | None:
    """Returns a built-in recipe's name, or a file's path from the study's folder."""
    if value is None or (isinstance(value, str) and value in recipes.BUILT_IN):
        return value
    if not isinstance(value, str):
        raise InputError(study, "`recipe` is a name or a file.", "put recipe keys under set.")
    return str(study.parent / Path(value).expanduser())


def _seeds(value: object, path: Path) -> list[int] | None:
    if value is None:
        return None
    if not isinstance(value, list) or not value or any(type(seed) is not int for seed in value):
        raise InputError(path, f"seeds cannot be {value!r}.", "list them, as in `seeds: [0, 1, 2]`.")
    if len(set(value)) < len(value):
        raise InputError(path, "a seed is listed twice.", "list each once.")
    return value


def _mapping(value: object, what: str, path: Path) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise InputError(path, f"{what} is no mapping.", "write it as `KEY: VALUE` lines, without dashes.")
    return value or {}


def value_text(value: object) -> str:
    """Returns a value as `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)
