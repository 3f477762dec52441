"""The types that the functions return."""

from scenelab.jobs.ablate import AblateResult, ListedRuns
from scenelab.jobs.inventory import Inventory
from scenelab.jobs.retrain import RetrainResult
from scenelab.jobs.run import RunResult
from scenelab.models.model import Model
from scenelab.pipeline.check import CheckResult
from scenelab.pipeline.compare import ComparisonResult
from scenelab.pipeline.evaluate import EvaluateResult
from scenelab.pipeline.export import ExportResult
from scenelab.pipeline.ingest import IngestResult
from scenelab.pipeline.potentials import FitResult, ShowResult
from scenelab.pipeline.predict import PredictResult
from scenelab.pipeline.stats import StatsResult
from scenelab.pipeline.train import TrainResult

__all__ = [
    "AblateResult",
    "CheckResult",
    "ComparisonResult",
    "EvaluateResult",
    "ExportResult",
    "FitResult",
    "IngestResult",
    "Inventory",
    "ListedRuns",
    "Model",
    "PredictResult",
    "RetrainResult",
    "RunResult",
    "ShowResult",
    "StatsResult",
    "TrainResult",
]
