"""Matches a data set's classes with a model's by name, so that a model can be scored on other data."""

import difflib
import logging

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.pipeline.scores.coverage import named

log = logging.getLogger(__name__)


def model_indices(
    theirs: list[str], ours: list[str], dataset: str, ignore_unknown: bool = False
) -> list[int]:
    """For each of the data set's classes the model's index, or VOID. Letter case only breaks ties."""
    indices = matched(theirs, ours)
    unknown = [name for name, index in zip(theirs, indices, strict=True) if index == VOID]
    unused = [ours[index] for index in sorted(set(range(len(ours))) - set(indices))]
    if unknown and (not ignore_unknown or len(unknown) == len(theirs)):
        near = [
            f"{{{match!r}: [{name!r}]}}"
            for name in unknown
            for match in difflib.get_close_matches(name, unused, 1)
        ]
        example = near[0] if near else "{MODEL_NAME: [DATA_NAME]}"
        others = f" Only the model has {named(unused)}." if unused else ""
        option = "" if len(unknown) == len(theirs) else " Or leave their pixels out, with --ignore-unknown."
        raise InputError(
            dataset,
            f"the model has no class named {named(unknown)}.{others}",
            f"rename them in the source's dataset.yaml, as in `merge: {example}`, "
            f"and ingest it again.{option}",
        )
    if unknown:
        log.warning("The model lacks %s, so their pixels are left out", named(unknown))
    if unused:
        log.warning(
            "%s lacks %s. A pixel that the model gives to one counts as wrong", dataset, named(unused)
        )
    return indices


def teacher_indices(classes: list[str], taught: list[str], teacher: str) -> list[int]:
    """For each of a data set's `classes`, its index among those that a teacher knows."""
    indices = matched(classes, taught)
    if unknown := [name for name, index in zip(classes, indices, strict=True) if index == VOID]:
        raise InputError(
            teacher,
            f"this teacher has no class named {named(unknown)}, so it would teach that there is none.",
            "train a teacher on this data set, or rename the classes with `merge` in its dataset.yaml.",
        )
    return indices


def matched(theirs: list[str], ours: list[str]) -> list[int]:
    """For each of `theirs`, the index of its name in `ours`, or VOID."""
    alike = {name.casefold(): index for index, name in reversed(list(enumerate(ours)))}
    exact = {name: index for index, name in enumerate(ours)}
    return [exact.get(name, alike.get(name.casefold(), VOID)) for name in theirs]
