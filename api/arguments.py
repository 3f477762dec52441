"""Turns the API's plain arguments into what the stages take, and refuses wrong ones before any work."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from scenelab.models.errors import InputError
from scenelab.pipeline.compute.resources import Resources, Workers
from scenelab.pipeline.formats.base import Selection
from scenelab.pipeline.ingest.options import SourceOptions
from scenelab.pipeline.predict.drafts.base import DraftFormat
from scenelab.pipeline.recipe import Device, Engine, Recipe

Settings = Mapping[str, Any] | Sequence[str]
"""Recipe keys with their values, as {"train.epochs": 3} or as ["train.epochs=3"]."""
Containing = Literal["any", "all"]

Text = TypeVar("Text", bound=str | Path)
Checked = TypeVar("Checked", bound=BaseModel)
Count = TypeVar("Count", bound=Workers | None)


def listed(values: Text | Iterable[Text]) -> list[Text]:
    """One string or path is a list of one, and not of its letters."""
    return [values] if isinstance(values, str | PathLike) else list(values)  # type: ignore[list-item]


def optional_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def source_options(
    format: str | None,
    dataset_yaml: str | Path | None,
    categories: str | Iterable[str],
    containing: Containing | None,
    skip_bad: bool = False,
) -> SourceOptions:
    _check_choice("containing", containing, (None, *get_args(Containing)))
    selection = Selection(tuple(listed(categories)), containing)
    return SourceOptions(format, selection, optional_path(dataset_yaml), skip_bad)


def resources(engine: Engine = "auto", workers: int | None = None, device: Device = "auto") -> Resources:
    return Resources(checked_engine(engine), checked_workers(workers), checked_device(device))


def training_resources(recipe: Recipe, workers: Workers | None) -> Resources:
    return Resources.of(recipe.execution, checked_workers(workers, may_be_range=True))


def checked_engine(engine: Engine) -> Engine:
    _check_choice("engine", engine, get_args(Engine))
    return engine


def checked_device(device: Device) -> Device:
    _check_choice("device", device, get_args(Device))
    return device


def checked_draft_format(format: DraftFormat | None) -> DraftFormat | None:
    _check_choice("format", format, (None, *get_args(DraftFormat)))
    return format


def checked_workers(workers: Count, may_be_range: bool = False) -> Count:
    ends = (
        workers if may_be_range and isinstance(workers, tuple) and len(workers) == 2 else (workers, workers)
    )
    if workers is not None and not (all(type(end) is int for end in ends) and 1 <= ends[0] <= ends[1]):  # type: ignore[operator]
        example = "a whole number from 1" + ", or a range such as (2, 8)" * may_be_range
        raise InputError("workers", f"it cannot be {workers!r}.", f"give {example}.")
    return workers


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(name, f"it cannot be {value!r}.", f"choose from {', '.join(map(repr, choices))}.")


def checked(kind: type[Checked], **values: object) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            problem["loc"][0], f"it cannot be {problem['input']!r}.", f"{problem['msg'].lower()}."
        ) from None
