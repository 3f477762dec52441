"""The statistics stage: the class frequencies, η and the weights of Eq. 8, as a table and a chart."""

from collections.abc import Sequence

from scenelab.models.images.bands import Bands
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics, counts_file, warn_of_absent_classes
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.reports.class_table import band_table, weight_table
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.buckets import Location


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


def stats(context: Context, dataset: Dataset, splits: Sequence[str] = ("train",)) -> StatsResult:
    """Counts the classes of these splits, and draws their frequencies."""
    statistics = class_statistics(context, dataset, splits)
    warn_of_absent_classes(statistics)
    chart = write_chart(dataset, splits, statistics)
    levels = dataset.manifest.levels
    return StatsResult(**dict(statistics), chart=str(chart), bands=levels and levels.bands)


def write_chart(dataset: Dataset, splits: Sequence[str], statistics: ClassStatistics) -> Location:
    from scenelab.pipeline.reports.charts import frequency_chart
    from scenelab.pipeline.reports.pages import encoded

    path = counts_file(dataset, splits).with_suffix(".png")
    write_whole(path, encoded(frequency_chart(statistics)))
    return path
