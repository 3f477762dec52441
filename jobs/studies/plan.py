"""From a study to its runs, each with a checked recipe and a name. Imports no torch."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from scenelab.jobs.recipes import keys_of, load_recipe
from scenelab.jobs.studies.file import StudyFile, Variant, matching, read_study
from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import name_from
from scenelab.pipeline.storage.yaml_files import parse_yaml

log = logging.getLogger(__name__)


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
    chosen: set[str]
    """Those to train. The others are compared too, if they have finished."""
    baseline: str
    claims: dict[str, tuple[str, str]]
    arms: list[Arm]
    settings: list[str]
    """What the command line changed for all variants. Other settings make another study."""
    searched: dict[str, dict[str, Any]]
    """In a search, the values that each variant tries. Otherwise it is empty."""
    stops_early: bool


@dataclass(frozen=True)
class PlannedRun:
    name: str
    variant: str
    recipe: Recipe
    after: str | None
    """The run that it starts from."""


def load_study(
    reference: str | Path,
    overrides: Sequence[str] = (),
    recipe: str | None = None,
    only: Sequence[str] = (),
    seeds: Sequence[int] = (),
    budget: str | None = None,
) -> Study:
    """Reads a study, and returns it with a checked recipe for each variant and seed.

    An override is KEY=VALUE, or PATTERN:KEY=VALUE for the variants whose names match. `recipe` and `seeds`
    replace the file's. `only` chooses variants, with those that they start from.
    """
    file = read_study(reference, budget)
    by_name = {variant.name: variant for variant in file.variants}
    if len(by_name) < len(file.variants):
        raise InputError(file.path, "two variants have the same name.", "list each value once.")
    if recipe and all(variant.recipe for variant in file.variants):
        raise InputError("--recipe", f"each variant of {file.path.stem} has its own.", "use --set instead.")
    targeted = [_split_override(file, override) for override in overrides]
    order = _ordered(file)
    chosen = {name for pattern in only for name in matching(list(by_name), pattern, "--only")} or set(by_name)
    for name in reversed(order):
        if name in chosen and (start := by_name[name].start):
            chosen.add(start)
    arms: list[Arm] = []
    listed: Sequence[int | None] = list(dict.fromkeys(seeds)) or file.seeds or (None,)
    if file.searched:
        _check_options_of_search(file, [text for _, text in targeted], only, len(listed))
    for seed in listed:
        places = {name: len(arms) + place for place, name in enumerate(order)}
        for variant in map(by_name.__getitem__, order):
            applying = [text for names, text in targeted if names is None or variant.name in names]
            settings = _recipe(file, variant, variant.recipe or recipe or file.recipe, applying, seed)
            if variant.start:
                settings = settings.starting_from(arms[places[variant.start]].recipe.model)
            arms.append(Arm(variant.name, _without_weights(settings), places.get(variant.start or "")))
    _check(file, arms)
    shared = _shared_settings(file, [text for names, text in targeted if names is None])
    if recipe and recipe != file.recipe:
        shared.append(Path(recipe).name)
    if budget:
        shared.append(f"budget={budget}")
    title = name_from(file.path.stem)
    return Study(
        title,
        list(by_name),
        chosen,
        file.baseline,
        file.claims,
        arms,
        shared,
        file.searched,
        file.stops_early,
    )


def study_title(study: Study, dataset: str, version: str) -> str:
    """Returns the name of the study on this version of the data, with its shared settings."""
    return f"{study.name}-{name_from(dataset)}-{digest([version, study.settings])[:6]}"


def planned_runs(study: Study, title: str, existing: Sequence[str] = ()) -> list[PlannedRun]:
    """Names each run with a digest of its recipe: an edited variant is a new run, a renamed one is not."""
    runs: list[PlannedRun] = []
    for arm in study.arms:
        after = None if arm.start is None else runs[arm.start].name
        recipe = arm.recipe.changed({"train.init_from": after}) if after else arm.recipe
        ending = f"-s{recipe.train.seed}-{digest([title, recipe.identity()])[:6]}"
        earlier = (name for name in existing if name.startswith(f"{study.name}-") and name.endswith(ending))
        name = next(earlier, f"{study.name}-{name_from(arm.variant)}{ending}")
        runs.append(PlannedRun(name, arm.variant, recipe, after))
    return runs


def _check_options_of_search(file: StudyFile, overrides: list[str], only: Sequence[str], seeds: int) -> None:
    if only or seeds > 1:
        cause = "a search tries all of its settings, each with one seed."
        raise InputError(file.path, cause, "leave out --only and further seeds.")
    for key in keys_of(overrides):
        if key in file.searched[file.baseline]:
            raise InputError("--set", f"{file.path} searches {key}.", "leave it out of one of the two.")


def _recipe(file: StudyFile, variant: Variant, base: str, overrides: list[str], seed: int | None) -> Recipe:
    origin = f"{file.path}, in the variant {variant.name}"
    values = dict(variant.values)
    if seed is not None and values.setdefault("train.seed", seed) != seed:
        raise InputError(origin, "it sets train.seed, and the study has seeds.", "leave one of them out.")
    if variant.start:
        values["train.init_from"] = variant.start
    return load_recipe(base, overrides, values, origin, file.path.parent)


def _without_weights(recipe: Recipe) -> Recipe:
    """Resets the weights of a backbone that has none, so that a --set for VGG's does not rename its runs."""
    model = recipe.model
    if model.has_published_weights():
        return recipe
    has_detail_backbone = model.upsampling != "deconvolution"  # which `pretrained` also governs
    return recipe.changed(
        {"model.pretrained": model.pretrained or not has_detail_backbone, "model.weights": None}
    )


def _shared_settings(file: StudyFile, overrides: list[str]) -> list[str]:
    """Returns the overrides in one spelling, without those that change no model or only locate weights."""
    values = {}
    for key, _, text in (override.partition("=") for override in overrides):
        value = parse_yaml(text, key)
        with suppress(TypeError, ValueError):
            value = f"{float(value):g}"
        values[key.strip()] = json.dumps(value, separators=(",", ":"), default=str).replace('"', "")
    for key in values:
        if len({json.dumps(variant.values.get(key), default=str) for variant in file.variants}) > 1:
            log.warning("The variants differ in %s, and --set makes it the same for all", key)
    free = ("execution.", "model.weights", "model.detail_weights")
    return sorted(f"{key}={value}" for key, value in values.items() if not key.startswith(free))


def _split_override(file: StudyFile, override: str) -> tuple[list[str] | None, str]:
    """Returns the variants that it is meant for, or None for all, and its KEY=VALUE."""
    if match := re.fullmatch(r"([^=]+?|\S+=.*?):([a-z]+\.[\w.]+=.*)", override, re.DOTALL):
        names = [variant.name for variant in file.variants]
        is_a_value = "=" in match[1] and not any(fnmatchcase(name, match[1]) for name in names)
        if not is_a_value:
            return matching(names, match[1], f"--set {override}"), match[2]
    return None, override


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
        twin = first.setdefault(digest(arm.recipe.identity()), arm)
        if twin is not arm:
            alike = f"{twin.variant} and {arm.variant}" if twin.variant != arm.variant else "its seeds"
            raise InputError(
                file.path,
                f"{alike} would train the very same model.",
                "leave out the --set, or the line, that makes them equal.",
            )
        if any(each.current_code() != each.code for each in arm.recipe.sections_with_parts().values()):
            cause = f"{arm.variant} and another variant take different modules of the same name."
            raise InputError(file.path, cause, "rename one of those files.")
        start = None if arm.start is None else arms[arm.start]
        if start and start.recipe.model.body() != arm.recipe.model.body():
            raise InputError(
                file.path,
                f"{arm.variant} starts from {start.variant}, which has another backbone.",
                "give both the same model.backbone, or remove the `from`.",
            )
        if start and arm.recipe.train.freeze == "network":
            trained = start.recipe.provisional()
            differences = arm.recipe.provisional(trained).frozen_differences(trained)
            needed = [f"{key}: {value}" for key, value in differences.items()]
            if needed:
                raise InputError(
                    file.path,
                    f"{arm.variant} would freeze a network that differs from that of {start.variant}.",
                    f"`from` takes only weights, so give it {', '.join(needed)} too.",
                )
