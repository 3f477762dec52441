"""The statistics stage: class frequencies from the shards' pixel counts, then η and the weights of Eq. 8."""

import io
import logging
from collections.abc import Sequence

import numpy as np

from scenelab.models.bands import Bands
from scenelab.models.class_weights import ClassStatistics
from scenelab.models.config import LossConfig
from scenelab.models.errors import InputError
from scenelab.models.stored import Document, write_whole
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.engine import SettledEngine, are_many_images, choose_engine
from scenelab.pipeline.compute.nodes import check_shared
from scenelab.pipeline.compute.task_pool import task_pool
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.reports.class_table import band_table, weight_table
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)


class PixelCounts(Document):
    """A version never changes, so its counts are kept."""

    KIND = "count of pixels"
    pixels: list[int]


class StatsResult(ClassStatistics, Result):
    chart: str
    bands: Bands | None = None
    """Of the split `train`, for photos that are neither grey nor RGB."""

    def parts(self) -> list[str | Table]:
        return [
            weight_table(self),
            *([band_table(self.bands)] if self.bands else []),
            f"η = {self.eta:g}\nChart: {self.chart}",
        ]


def stats(
    workspace: Workspace, dataset: Dataset, splits: Sequence[str] = ("train",), engine: Engine = "auto"
) -> StatsResult:
    images = dataset.images(splits)
    if not has_counts(dataset, splits) and _engine(engine, images) == "ray":
        check_shared(workspace)
    statistics = class_statistics(dataset, splits, engine=engine)
    warn_of_absent_classes(statistics)
    chart, levels = write_chart(dataset, splits, statistics), dataset.manifest.levels
    return StatsResult(**dict(statistics), chart=str(chart), bands=levels and levels.bands)


def class_statistics(
    dataset: Dataset,
    splits: Sequence[str] = ("train",),
    loss: LossConfig | None = None,
    engine: Engine = "auto",
) -> ClassStatistics:
    loss = loss or LossConfig()
    images, names = dataset.images(splits), dataset.manifest.classes
    kept = _kept_counts(dataset, splits)
    counts = (stored := PixelCounts.read_if_sound(kept)) or PixelCounts(pixels=_count(images, engine))
    if not any(counts.pixels):
        raise InputError(
            dataset.name, f"every pixel of {', '.join(splits)} is void.", "check the label values."
        )
    if not stored:
        counts.write(kept)
    return ClassStatistics.from_counts(names, counts.pixels, loss.eta, loss.k)


def has_counts(dataset: Dataset, splits: Sequence[str]) -> bool:
    """Whether `class_statistics` need not read the shards."""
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


def _count(images: Images, engine: Engine) -> list[int]:
    with waiting("Counting the pixels of each class"):
        return np.sum(task_pool(_engine(engine, images))(count_pixels, images.paths), axis=0).tolist()


def _engine(requested: Engine, images: Images) -> SettledEngine:
    return choose_engine(requested, is_large=lambda: are_many_images(images))
