"""Released functions from `pipeline/promotion/`."""

from collections.abc import Iterable

from scenelab.models.errors import InputError
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.promotion.common_classes import CommonClasses
from scenelab.pipeline.promotion.entries import entries
from scenelab.pipeline.promotion.provenance import seen_in
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.workspace import Workspace


def unseen_images(
    workspace: Workspace,
    dataset: Dataset,
    split: str,
    trained_on: Iterable[tuple[str, str]],
    engine: Engine = "auto",
) -> list[int]:
    """The labelled images of `split` that are in none of these data sets' splits."""
    if (seen := seen_in(workspace, trained_on, engine)).unknown:
        raise InputError(
            seen.unknown[0],
            "a model in this contest was trained on it, and this workspace lacks it.",
            "use that model's workspace, or ingest that data again under the same name.",
        )
    classes = CommonClasses.same(dataset.manifest.classes)
    return [entry.index for entry in entries(dataset, split, seen, classes, engine)]
