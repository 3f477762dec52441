"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from scenelab.jobs.recipes import BUILT_IN
from scenelab.pipeline.predict.drafts.base import DraftFormat
from scenelab.pipeline.recipe import Device, Engine

RECIPE_HELP = f"A YAML file, or one of {', '.join(BUILT_IN)}."
SOURCE_HELP = "A folder, archive or URI of labelled images, or demo, camvid or siftflow."
DATASET_HELP = "An ingested data set: NAME or NAME@VERSION."


def _workers(text: str) -> int | tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?::\s*(\d+)\s*)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise BadParameter(f"{text} is neither a number from 1 nor a range such as 2:8.")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


WorkspaceOption = Annotated[
    str | None,
    Option(
        "--workspace",
        metavar="FOLDER",
        help="Where state lives: a folder or an s3:// URI. Default: SCENELAB_WORKSPACE, or ./workspace.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
DatasetOption = Annotated[str, Option("--data", metavar="DATASET", help=DATASET_HELP)]
FormatOption = Annotated[
    str | None,
    Option("--format", metavar="FORMAT", help="The source's layout. Default: recognised from its files."),
]
SourceArgument = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
DatasetYamlOption = Annotated[
    Path | None,
    Option("--dataset-yaml", metavar="FILE", help="Use this in place of the source's own dataset.yaml."),
]
SkipBadOption = Annotated[
    bool, Option("--skip-bad", help="Leave bad files out, and list them in the manifest.")
]
CrfOption = Annotated[bool, Option("--crf/--no-crf", help="Use the model's CRF, if it has one.")]
FlipOption = Annotated[bool, Option("--flip", help="Average with the prediction for the mirror image.")]
ScaleOption = Annotated[
    list[float] | None,
    Option("--scale", metavar="X", help="Average over these multiples of the size. Repeatable. Default: 1."),
]
CategoryOption = Annotated[
    list[str] | None,
    Option(
        "--category", metavar="NAME", help="Of COCO's categories, keep this one. Repeatable. Default: all."
    ),
]
ContainingOption = Annotated[
    Literal["any", "all"] | None,
    Option("--containing", help="Of COCO's images, keep those that show any, or all, of the categories."),
]
SourceRecipeOption = Annotated[
    str | None,
    Option("--recipe", metavar="RECIPE", help=f"{RECIPE_HELP} Default: demo for the demo, else default."),
]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe key; the value is YAML. Repeatable."),
]
WorkersOption = Annotated[
    int | None,
    Option("--workers", min=1, metavar="N", help="Worker processes. Default: one for each GPU, if any."),
]
TrainingWorkersOption = Annotated[
    Any,
    Option(
        "--workers",
        parser=_workers,
        metavar="N|MIN:MAX",
        help="Worker processes. A range follows the cluster's size. Default: one for each GPU, if any.",
    ),
]
ENGINE_HELP = "local works in this process. auto takes Ray for several workers, a cluster or large data."
EngineOption = Annotated[Engine, Option("--engine", help=ENGINE_HELP)]
DeviceOption = Annotated[Device, Option("--device", help="auto takes GPUs, if there are any.")]
RecipeEngineOption = Annotated[
    Engine | None, Option("--engine", help=f"{ENGINE_HELP} It sets execution.engine.")
]
ComparedSplitOption = Annotated[
    str | None,
    Option("--split", metavar="SPLIT", help="The split to compare on. Default: test, or else val."),
]
KeepSeenOption = Annotated[
    bool, Option("--keep-seen", help="Score the whole split, even photos that a model has trained on.")
]
REGISTERED_HELP = "The registered model, whose best version is models:/NAME@champion."
RegisteredModelOption = Annotated[str, Option("--model", metavar="NAME", help=REGISTERED_HELP)]
ModelArgument = Annotated[
    str, Argument(metavar="MODEL", help="A run's name, a model folder or models:/NAME@ALIAS.")
]
RegisteredModelArgument = Annotated[str, Argument(metavar="NAME", help=REGISTERED_HELP)]
DraftFormatOption = Annotated[
    DraftFormat | None,
    Option(
        "--format",
        help="Also write drafts for a labelling tool: coco for CVAT, or source for masks like the data's.",
    ),
]
UnlabelledOption = Annotated[
    str | None,
    Option(
        "--unlabelled", metavar="SOURCE", help="Photos that a first model labels, for a second to train on."
    ),
]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show what would be removed, and remove nothing.")]
