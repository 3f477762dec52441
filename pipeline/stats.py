"""The statistics stage: class frequencies as a Ray Data aggregation, then η and the weights of Eq. 8."""

import io
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from scenelab.models.class_weights import ClassStatistics
from scenelab.models.config import LossConfig
from scenelab.models.errors import InputError
from scenelab.models.stored import Document, write_whole
from scenelab.pipeline import runtime
from scenelab.pipeline.buckets import Location
from scenelab.pipeline.datasets import Dataset, Images
from scenelab.pipeline.sharding import digest
from scenelab.pipeline.storage import for_arrow

log = logging.getLogger(__name__)


class PixelCounts(Document):
    """A version never changes, so its counts are kept."""

    KIND = "count of pixels"
    pixels: list[int]


def class_statistics(
    dataset: Dataset, splits: Sequence[str] = ("train",), loss: LossConfig | None = None
) -> ClassStatistics:
    loss = loss or LossConfig()
    images, names = dataset.images(splits), dataset.manifest.classes
    kept = _kept_counts(dataset, splits)
    counts = (
        PixelCounts.read(kept) if kept.exists() else PixelCounts(pixels=_count_pixels(images, len(names)))
    )
    if not any(counts.pixels):
        raise InputError(
            dataset.name, f"every pixel of {', '.join(splits)} is void.", "check the label values."
        )
    if not kept.exists():
        counts.write(kept)
    return ClassStatistics.from_counts(names, counts.pixels, loss.eta, loss.k)


def has_counts(dataset: Dataset, splits: Sequence[str]) -> bool:
    """Whether `class_statistics` can do without Ray."""
    return _kept_counts(dataset, splits).exists()


def warn_of_absent_classes(statistics: ClassStatistics) -> None:
    if absent := [entry.name for entry in statistics.classes if not entry.pixels]:
        log.warning("These classes have no pixels here, so they cannot be learned: %s", ", ".join(absent))


def write_chart(dataset: Dataset, splits: Sequence[str], statistics: ClassStatistics) -> Location:
    from scenelab.pipeline.reports.charts import frequency_chart

    path, encoded = _kept_counts(dataset, splits).with_suffix(".png"), io.BytesIO()
    frequency_chart(statistics).savefig(encoded, dpi=110)
    write_whole(path, encoded.getvalue())
    return path


def _kept_counts(dataset: Dataset, splits: Sequence[str]) -> Location:
    return dataset.folder / "stats" / f"{dataset.manifest.version}-{digest(sorted(set(splits)))[:8]}.json"


def _count_pixels(images: Images, classes: int) -> list[int]:
    runtime.connect()
    import ray.data
    from ray.data.aggregate import AggregateFnV2

    class SumByClass(AggregateFnV2):
        def aggregate_block(self, block: pa.Table) -> list[int]:
            counts = block["pixel_counts"].combine_chunks().flatten().to_numpy()
            return counts.reshape(-1, classes).sum(axis=0).tolist()

        def combine(self, current_accumulator: Any, new: Any) -> list[int]:
            return np.add(current_accumulator, new).tolist()

    total = SumByClass("pixels", lambda: [0] * classes, on="pixel_counts", ignore_nulls=True)
    paths, storages = zip(*map(for_arrow, images.paths), strict=True)
    rows = ray.data.read_parquet(list(paths), filesystem=storages[0])
    with runtime.unwrapped_errors():
        return [int(n) for n in rows.select_columns(["pixel_counts"]).aggregate(total)["pixels"]]
