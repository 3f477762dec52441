"""Masks that another tool predicted for a split, which are scored as a model's labels are."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset, LabelledImage
from scenelab.pipeline.data.mask_style import Value
from scenelab.pipeline.formats.description import Description, MaskValue, read_description
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.tree import files, pairing
from scenelab.pipeline.scores.class_matching import matched
from scenelab.pipeline.scores.coverage import Screening, named
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model

UNKNOWN_TRAINING = "The training photos behind a folder of masks are not known, so they cannot be left out."


def is_mask_folder(workspace: Workspace, reference: str | Path) -> bool:
    """Whether it names a folder with pictures, and no model."""
    folder = Path(reference).expanduser()
    if not folder.is_dir():
        return False
    try:
        find_model(workspace, reference)
    except InputError:
        return bool(files.masks_under(folder))
    return False


@dataclass(frozen=True)
class MaskFolder:
    paths: dict[str, Path]
    """By the image's id."""
    legend: Legend
    digest: str
    """Of the labels that they hold."""

    @classmethod
    def open(cls, folder: Path, dataset: Dataset, screening: Screening, classes: list[str]) -> "MaskFolder":
        """Finds the mask of each image to score, and what its values mean. Labels index `classes`.

        The whole folder has one spelling: that which leaves the fewest pixels without a class.
        """
        paths = _paired(folder, screening)
        readings: list[tuple[int, MaskFolder]] = []
        refusals = []
        for spelling in _spellings(folder, dataset):
            legend = _in_order(spelling, classes, folder)
            try:
                void_pixels, digest = _survey(paths, legend)
                readings.append((void_pixels, cls(paths, legend, digest)))
            except InputError as refusal:
                refusals.append(refusal)
        if not readings:
            raise refusals[0]
        fewest = min(void_pixels for void_pixels, _ in readings)
        best = {masks.digest: masks for void_pixels, masks in readings if void_pixels == fewest}
        if len(best) > 1:
            raise InputError(
                folder,
                f"its values could be class indices, or those of the masks in the source of {dataset.name}.",
                f"give each class its value in a dataset.yaml there: `classes: {{{classes[0]!r}: 0}}`.",
            )
        return best.popitem()[1]

    def labels(self, sample: LabelledImage) -> LabelMap:
        path = self.paths[sample.id]
        labels = read_mask(path, self.legend)
        if labels.shape != sample.labels.shape:
            ours, theirs = ("{1}×{0}".format(*side.shape) for side in (labels, sample.labels))
            raise InputError(path, f"it is {ours}, and its image {theirs}.", "save it at the image's size.")
        if missing := np.count_nonzero((labels == VOID) & (sample.labels != VOID)):
            raise InputError(
                path,
                f"it is void at {missing:,} labelled pixels, and leaving them out would flatter it.",
                "predict a class for every pixel, or give that value a class in a dataset.yaml beside it.",
            )
        return labels.clip(min=0)  # what is left void is not scored


def assumed_statistics(context: Context, dataset: Dataset, split: str) -> ClassStatistics:
    """Returns what stands in for a model's class frequencies: those of `train`, or else of the split."""
    return class_statistics(context, dataset, ["train" if "train" in dataset.manifest.splits else split])


def _paired(folder: Path, screening: Screening) -> dict[str, Path]:
    """Pairs by names as `ingest` does. If their subfolders differ, the files' own names decide."""
    images = [(id, Path(id)) for id in screening.ids]
    masks = pairing.named(files.masks_under(folder), folder)
    pairs = pairing.pair_labels(images, masks)[0]
    if not pairs:
        bare = ([(name.rpartition("/")[2], path) for name, path in side] for side in (images, masks))
        pairs = pairing.pair_labels(*bare)[0]
    found = {pair.image: pair.label for pair in pairs}
    wanted = [screening.ids[index] for index in screening.indices]
    if missing := [id for id in wanted if Path(id) not in found]:
        raise InputError(
            folder,
            f"it holds no model, and lacks a mask for {len(missing):,} of the {len(wanted):,} images of "
            f"{screening.split}: {named(missing)}.",
            f"give each image one mask of its name, such as {missing[0]}.png, or choose another --split.",
        )
    return {id: found[Path(id)] for id in wanted}


def _spellings(folder: Path, dataset: Dataset) -> list[Legend]:
    """Returns the legend of the folder's dataset.yaml, or else those that its masks may have."""
    classes, style = dataset.manifest.classes, dataset.manifest.mask_style
    indices = Legend.numbered(classes)
    if (path := folder / "dataset.yaml").is_file():
        return [indices.described(read_description(path))]
    spellings = [indices.described(Description(path))]
    if style:
        index_of = {_mask_value(value): classes.index(name) for name, value in style.values.items()}
        void = {} if style.void is None else {_mask_value(style.void): VOID}
        spellings.append(Legend(classes, index_of | void))
    if len(classes) == 2 and not (style and 255 in style.values.values()):
        spellings.append(Legend(classes, {0: 0, 255: 1}))
    return spellings


def _mask_value(value: Value) -> MaskValue:
    return (value[0], value[1], value[2]) if isinstance(value, list) else int(value)


def _in_order(legend: Legend, classes: list[str], folder: Path) -> Legend:
    order = matched(legend.classes, classes)
    if unknown := [name for name, index in zip(legend.classes, order, strict=True) if index == VOID]:
        cause = f"the data set has no class named {named(unknown)}."
        raise InputError(folder / "dataset.yaml", cause, f"choose from {named(classes)}.")
    index_of = {value: [*order, VOID][index] for value, index in legend.index_of.items()}
    return replace(legend, classes=classes, index_of=index_of)


def _survey(paths: dict[str, Path], legend: Legend) -> tuple[int, str]:
    """Reads every mask. Returns the number of void pixels, and a digest of the labels."""
    void_pixels = 0
    digest = hashlib.sha256()
    for path in paths.values():
        labels = read_mask(path, legend)
        void_pixels += int(np.count_nonzero(labels == VOID))
        digest.update(labels.tobytes())
    return void_pixels, digest.hexdigest()
