"""One study on several data sets: each variant's difference from the baseline, averaged over them."""

import numpy as np
from pydantic import SerializeAsAny

from scenelab.pipeline.evaluate.compare import ComparisonResult
from scenelab.pipeline.evaluate.comparison_tables import TITLES, interval_table
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.scores.significance import Difference


class PooledResult(Result):
    studies: list[SerializeAsAny[ComparisonResult]]
    """One for each data set."""
    pooled: dict[str, dict[str, Difference]]
    """By variant and metric, where every data set has that difference from the same baseline."""

    @classmethod
    def of(cls, studies: list[ComparisonResult]) -> "PooledResult":
        pooled: dict[str, dict[str, Difference]] = {}
        if len({study.baseline for study in studies}) == 1:
            differences = [{variant.name: variant.difference for variant in s.variants} for s in studies]
            for name in differences[0]:
                for metric in TITLES:
                    found = [each[name][metric] for each in differences if metric in each.get(name, {})]
                    if len(found) == len(studies):
                        pooled.setdefault(name, {})[metric] = mean_difference(found)
        return cls(studies=studies, pooled=pooled)

    def parts(self) -> list[str | Table]:
        title = f"against {self.studies[0].baseline} (95%)"
        parts = [part for study in self.studies for part in study.parts()]
        if self.pooled:
            parts += [
                f"The mean of {len(self.studies)} data sets",
                interval_table(title, self.pooled, TITLES),
            ]
        return parts


def mean_difference(differences: list[Difference]) -> Difference:
    """Averages independent differences. The two arms of their intervals each add in quadrature."""
    means, lows, highs = np.array([(each.mean, each.low, each.high) for each in differences]).T
    below, above = (np.linalg.norm(ends - means) / len(differences) for ends in (lows, highs))
    return Difference(mean=means.mean(), low=means.mean() - below, high=means.mean() + above)
