"""The options that several functions and commands share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, InstanceOf

from scenelab.api.declarations import Argument, Option
from scenelab.models.errors import InputError
from scenelab.pipeline import recipe
from scenelab.pipeline.compute import resources
from scenelab.pipeline.context import OnProgress
from scenelab.pipeline.predict.drafts.base import DraftFormat
from scenelab.pipeline.storage import workspace

if TYPE_CHECKING:
    from scenelab.models.inference.verdicts import Goal

Item = TypeVar("Item", bound=str | Path | float)


def listed(values: Item | Iterable[Item]) -> list[Item]:
    """Returns the values as a list. One string or path is a list of one, and not of its letters."""
    return [values] if isinstance(values, str | PathLike) else list(values)  # type: ignore[arg-type, list-item]


def _parse_workers(text: str) -> resources.Workers:
    match = re.fullmatch(r"\s*(\d+)\s*(?::\s*(\d+)\s*)?", text)
    if not match:
        raise ValueError(f"{text} is neither a number from 1 nor a range such as 2:8.")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _check_workers(workers: resources.Workers | None) -> resources.Workers | None:
    if workers is not None:
        least, most = resources.bounds(workers)
        if not 1 <= least <= most:
            raise ValueError("give a whole number from 1, or a range such as 2:8, in Python (2, 8).")
    return workers


def _parse_rate(given: str | float | None) -> float | None:
    """Reads a fraction or a percentage."""
    if given is None:
        return None
    text = str(given).strip()
    with suppress(ValueError):
        rate = float(Decimal(text[:-1]) / 100) if re.fullmatch(r"\d*\.?\d+\s*%", text) else float(text)
        if 0 < rate < 1:
            return rate
    raise ValueError("give a rate above 0 and below 100%, such as 2% or 0.02.")


def goal_of(misses: str | float | None, false_alarms: str | float | None) -> "Goal | None":
    """Returns the goal that one of the two options states."""
    from scenelab.models.inference.verdicts import Goal

    if misses and false_alarms:
        cause = "it does not go with --false-alarms-at-most, as one threshold can promise only one of them."
        raise InputError("--miss-at-most", cause, "leave one out.")
    if misses:
        return Goal(error="misses", rate=float(misses))
    return Goal(error="false alarms", rate=float(false_alarms)) if false_alarms else None


LISTED = AfterValidator(listed)
"""Hands the function a list. Without it, pydantic checks an iterable only as it is consumed."""

# Where state is kept, and where work runs.

_WORKSPACE = Option(
    "A folder or an s3:// URI for all state. Default: SCENELAB_WORKSPACE, or ./workspace.", "FOLDER"
)
Workspace = Annotated[str | Path | InstanceOf[workspace.Workspace] | None, _WORKSPACE]
WorkspaceLocation = Annotated[str | Path | None, _WORKSPACE]
Progress = bool | OnProgress

_WHERE = Option(
    "local works in this process. auto takes Ray for several workers, a cluster or large data. "
    "Default: the recipe's execution.engine, or else auto."
)
Engine = Annotated[recipe.Engine, _WHERE]
RecipeEngine = Annotated[recipe.Engine | None, _WHERE]
Device = Annotated[recipe.Device, Option("auto takes GPUs, if there are any.")]
Workers = Annotated[
    int | None, Field(ge=1), Option("Worker processes. Default: one for each GPU, if any.", "N")
]
TrainingWorkers = Annotated[
    resources.Workers | None,
    AfterValidator(_check_workers),
    Option(
        "Training processes. A range follows the cluster's size. Default: one for each GPU that the "
        "batch fills, up to 64, or else one. GPUs that have yet to start join as they come.",
        "N|MIN:MAX",
        parser=_parse_workers,
    ),
]

# Labelled images, and how to read them.

_SOURCE_HELP = "A folder, archive or URI of labelled images, or demo, camvid or siftflow."
SourceArgument = Annotated[str | Path, Argument(_SOURCE_HELP, "SOURCE")]
Source = Annotated[str | Path, Option(_SOURCE_HELP, "SOURCE", "--data")]
Layout = Annotated[str | None, Option("The source's layout. Default: recognised from its files.", "FORMAT")]
DatasetYaml = Annotated[str | Path | None, Option("Use this in place of the source's dataset.yaml.", "FILE")]
Categories = Annotated[
    str | Iterable[str],
    LISTED,
    Option("Of COCO's categories, keep this one. Default: all.", "NAME", "--category"),
]
Containing = Annotated[
    Literal["any", "all"] | None,
    Option("Of COCO's images, keep those that show any, or all, of the categories."),
]
SkipBad = Annotated[bool, Option("Leave bad files out, and list them in the manifest.")]

_DATASET_HELP = "An ingested data set: NAME for its latest version, or NAME@VERSION."
DatasetArgument = Annotated[str, Argument(_DATASET_HELP, "DATASET")]
Dataset = Annotated[str, Option(_DATASET_HELP, "DATASET")]

# Recipes.

RecipeReference = str | Path | InstanceOf[recipe.Recipe]
Recipe = Annotated[
    RecipeReference | None,
    Option(
        "A YAML file, or a built-in recipe such as quick. Default: default, or demo for the demo. "
        "A run that --name names keeps its stored recipe, unless --set changes a key outside execution.",
        "RECIPE",
    ),
]
Settings = Annotated[
    Mapping[str, Any] | str | Sequence[str],
    Option(
        "Change a recipe key. The value is YAML, as in data.train_splits=[train,val].", "KEY=VALUE", "--set"
    ),
]

# Trained models, and how they label.

Model = Annotated[
    str | Path,
    Argument("A run's name, a model folder (which may be in a bucket) or models:/NAME@ALIAS.", "MODEL"),
]
Crf = Annotated[bool, Option("Use the model's CRF, if it has one.")]
Flip = Annotated[bool, Option("Average with the prediction for the mirror image.")]
Scales = Annotated[
    Iterable[float], LISTED, Option("Average over these multiples of the size. Default: 1.", "X", "--scale")
]
KeepSeen = Annotated[bool, Option("Score the whole split, even photos that a model has trained on.")]
MissAtMost = Annotated[
    str | float | None,
    AfterValidator(_parse_rate),
    Option("The share of photos with an object that may go unflagged, such as 2%.", "RATE"),
]
FalseAlarmsAtMost = Annotated[
    str | float | None,
    AfterValidator(_parse_rate),
    Option("The share of photos without an object that may be flagged.", "RATE"),
]
Drafts = Annotated[
    DraftFormat | None,
    Option("Also write drafts for a labelling tool: coco for CVAT, or source for masks like the data's."),
]
