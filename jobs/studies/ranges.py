"""The values that a search tries. They depend only on its file, so a repeated search finds its runs again."""

import math
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import ValidationError, model_validator

from scenelab.models.errors import InputError
from scenelab.models.nn.config import Settings
from scenelab.pipeline.recipe import Recipe

MOST_TRIALS = 1024
DIGITS = 3


class Range(Settings):
    min: float
    max: float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.min < self.max or (self.log and self.min <= 0):
            raise ValueError("min must lie below max, and with log above 0")
        return self

    def at(self, share: float, is_whole: bool) -> float:
        """Returns the value at this share of the range. Each whole number has a stretch of its own."""
        low, high = self.min, self.max + is_whole
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        return math.floor(value) if is_whole else min(max(float(f"{value:.{DIGITS}g}"), low), high)


def ranges_joined(space: dict[str, Any]) -> dict[str, Any]:
    """Puts together the ranges of a part's arguments, which have been read as KEY.min and KEY.max."""
    joined: dict[str, Any] = {}
    for key, values in space.items():
        argument, _, end = key.rpartition(".")
        if end in Range.model_fields and not isinstance(values, list) and argument not in space:
            joined.setdefault(argument, {})[end] = values
        else:
            joined[key] = values
    return joined


def sampled(space: dict[str, Any], trials: int, path: Path) -> list[dict[str, Any]]:
    """Returns this many different settings, or all that there are. More trials begin with the same ones.

    A Sobol sequence covers each range evenly, where a few random points would leave gaps.
    """
    from scipy.stats.qmc import Sobol

    points = Sobol(len(space), seed=0).random(MOST_TRIALS)
    columns = [
        _column(key, space[key], shares.tolist(), path) for key, shares in zip(space, points.T, strict=True)
    ]
    rows = {repr(row): row for row in zip(*columns, strict=True)}
    return [dict(zip(space, row, strict=True)) for row in rows.values()][:trials]


def _column(key: str, values: Any, shares: list[float], path: Path) -> list[Any]:
    if isinstance(values, list) and values:
        return [values[int(share * len(values))] for share in shares]
    try:
        bounds = Range.model_validate(values)
    except ValidationError as error:
        raise InputError(
            path,
            f"{key} cannot be searched in {values!r}.",
            "write a list of values, or {min: A, max: B} with A below B. `log: true` needs A above 0.",
        ) from error
    written_whole = all(type(values[end]) is int for end in ("min", "max"))
    is_whole = written_whole and not _takes_fractions(key)
    return [bounds.at(share, is_whole) for share in shares]


def _takes_fractions(key: str) -> bool:
    """Tells it by the key's type. That of a part's argument is not known."""
    *sections, name = key.split(".")
    section: object = Recipe()
    for each in sections:
        section = getattr(section, each, None)
    field = type(section).model_fields.get(name) if isinstance(section, Settings) else None
    return field is not None and float in (field.annotation, *get_args(field.annotation))
