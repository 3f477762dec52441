"""From a study to its runs, each with a checked recipe and a name. Imports no torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.studies.file import StudyFile, read_study
from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.sharding import digest
from scenelab.pipeline.workspace import name_from


@dataclass(frozen=True)
class Arm:
    """A variant with one seed."""

    variant: str
    recipe: Recipe
    start: int | None
    """The place of the arm whose model it starts from, which comes earlier."""


@dataclass(frozen=True)
class Study:
    name: str
    variants: list[str]
    baseline: str
    arms: list[Arm]
    settings: list[str]
    """What the command line changed for all variants. Other settings make another study."""


@dataclass(frozen=True)
class PlannedRun:
    name: str
    variant: str
    recipe: Recipe
    after: str | None
    """The run that it starts from."""


def load_study(
    reference: str | Path, overrides: Sequence[str] = (), recipe: str | None = None, only: Sequence[str] = ()
) -> Study:
    """An override is KEY=VALUE, or PATTERN:KEY=VALUE for the variants whose names match.

    `recipe` replaces the study's own. `only` keeps the variants that match, and those they start from.
    """
    file = read_study(reference)
    by_name = {variant.name: variant for variant in file.variants}
    if len(by_name) < len(file.variants):
        raise InputError(file.path, "two variants have the same name.", "list each value once.")
    if recipe and all(variant.recipe for variant in file.variants):
        raise InputError("--recipe", f"each variant of {file.path.stem} has its own.", "use --set instead.")
    aimed = [_aimed(file, override) for override in overrides]
    kept = {name for pattern in only for name in _matching(file, pattern, "--only")} or set(by_name)
    arms: list[Arm] = []
    places: dict[tuple[str, int | None], int] = {}
    order = _ordered(file)
    for name in reversed(order):
        if name in kept and (start := by_name[name].start):
            kept.add(start)
    seeds: Sequence[int | None] = file.seeds or (None,)
    for seed in seeds:
        for variant in (by_name[name] for name in order if name in kept):
            values = variant.values | ({} if seed is None else {"train.seed": seed})
            if variant.start:
                values |= {"train.init_from": variant.start}
            own = [text for names, text in aimed if names is None or variant.name in names]
            origin = f"{file.path}, in the variant {variant.name}"
            settings = load_recipe(variant.recipe or recipe or file.recipe, own, values, origin)
            places[variant.name, seed] = len(arms)
            arms.append(Arm(variant.name, settings, places[variant.start, seed] if variant.start else None))
    _check(file, arms)
    names = [name for name in by_name if name in kept]
    shared = sorted(text for chosen, text in aimed if chosen is None and not text.startswith("execution."))
    return Study(
        name_from(file.path.stem),
        names,
        file.baseline if file.baseline in kept else names[0],
        arms,
        [*shared, *([Path(recipe).name] if recipe else [])],
    )


def study_title(study: Study, dataset: str, version: str) -> str:
    return f"{study.name}-{name_from(dataset)}-{digest([version, study.settings])[:6]}"


def planned_runs(study: Study, title: str) -> list[PlannedRun]:
    """A name follows from the recipe, so an edited variant is a new run, and the others stay as they are."""
    runs: list[PlannedRun] = []
    for arm in study.arms:
        recipe, after = arm.recipe, None if arm.start is None else runs[arm.start].name
        if after:
            recipe = recipe.model_copy(update={"train": recipe.train.model_copy(update={"init_from": after})})
        name = f"{study.name}-{name_from(arm.variant)}-s{recipe.train.seed}"[:72]
        runs.append(
            PlannedRun(f"{name}-{digest([title, recipe.identity()])[:6]}", arm.variant, recipe, after)
        )
    return runs


def _aimed(file: StudyFile, override: str) -> tuple[list[str] | None, str]:
    if match := re.fullmatch(r"([^=]+?|\S+=.*?):([a-z]+\.[\w.]+=.*)", override, re.DOTALL):
        is_a_value = "=" in match[1] and not any(fnmatchcase(v.name, match[1]) for v in file.variants)
        if not is_a_value:
            return _matching(file, match[1], f"--set {override}"), match[2]
    return None, override


def _matching(file: StudyFile, pattern: str, origin: str) -> list[str]:
    names = [variant.name for variant in file.variants]
    if found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return found
    raise InputError(origin, f"no variant is named {pattern}.", f"choose from {'; '.join(names)}.")


def _ordered(file: StudyFile) -> list[str]:
    """As in the file, but each after the one that it starts from."""
    starts = {variant.name: variant.start for variant in file.variants}
    try:
        TopologicalSorter({name: [start] if start else [] for name, start in starts.items()}).prepare()
    except CycleError as error:
        raise InputError(
            file.path, f"these start from each other: {', '.join(error.args[1])}.", "remove one `from`."
        ) from error

    def lineage(name: str | None) -> list[str]:
        return [*lineage(starts[name]), name] if name else []

    return list(dict.fromkeys(ancestor for name in starts for ancestor in lineage(name)))


def _check(file: StudyFile, arms: list[Arm]) -> None:
    first: dict[str, Arm] = {}
    for arm in arms:
        if (twin := first.setdefault(digest(arm.recipe.identity()), arm)) is not arm:
            alike = f"{twin.variant} and {arm.variant}" if twin.variant != arm.variant else "its seeds"
            raise InputError(
                file.path,
                f"{alike} would train the very same model.",
                "leave out the --set, or the line, that makes them equal.",
            )
        start = None if arm.start is None else arms[arm.start]
        if start and start.recipe.model.backbone != arm.recipe.model.backbone:
            raise InputError(
                file.path,
                f"{arm.variant} starts from {start.variant}, which has another backbone.",
                "give both the same model.backbone, or remove the `from`.",
            )
