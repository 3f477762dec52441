"""Class frequencies from the shards' pixel counts, and from them η and the weights of Eq. 8."""

import logging
from collections.abc import Sequence

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.nn.config import LossConfig
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest

log = logging.getLogger(__name__)


class PixelCounts(Document):
    """The pixels of each class in some splits. A version never changes, so they are counted once."""

    KIND = "count of pixels"
    pixels: list[int]


def class_statistics(
    context: Context, dataset: Dataset, splits: Sequence[str] = ("train",), loss: LossConfig | None = None
) -> ClassStatistics:
    """Returns the frequency and the weight of each class in these splits."""
    images = dataset.images(splits)
    path = counts_file(dataset, splits)
    stored = PixelCounts.read_if_sound(path)
    counts = stored or _count(context, images)
    if not any(counts.pixels):
        raise InputError(
            dataset.name, f"every pixel of {', '.join(splits)} is void.", "check the label values."
        )
    if not stored:
        counts.write(path)
    loss = loss or LossConfig()
    return ClassStatistics.from_counts(dataset.manifest.classes, counts.pixels, loss.eta, loss.k)


def warn_of_absent_classes(statistics: ClassStatistics) -> None:
    if absent := [entry.name for entry in statistics.classes if not entry.pixels]:
        log.warning("These classes have no pixels here, so they cannot be learned: %s", ", ".join(absent))


def counts_file(dataset: Dataset, splits: Sequence[str]) -> Location:
    return dataset.folder / "stats" / f"{dataset.manifest.version}-{digest(sorted(set(splits)))[:8]}.json"


def _count(context: Context, images: Images) -> PixelCounts:
    with waiting("Counting the pixels of each class"):
        by_shard = context.task_executor(images).map(count_pixels, images.paths)
    return PixelCounts(pixels=np.sum(by_shard, axis=0).tolist())
