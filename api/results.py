"""The types that the functions return."""

from scenelab.jobs.ablate import AblateResult, ListedRuns
from scenelab.jobs.cross_validate import CrossValidationResult
from scenelab.jobs.distill import DistillResult
from scenelab.jobs.inventory import Inventory
from scenelab.jobs.retrain.result import RetrainResult
from scenelab.jobs.retrain.status import StatusResult
from scenelab.jobs.run import RunResult
from scenelab.jobs.serve import ServeResult
from scenelab.jobs.studies.pooling import PooledResult
from scenelab.jobs.tidy.removals import RemovalResult
from scenelab.jobs.tidy.usage import UsageResult
from scenelab.jobs.tidy.verify import VerifyResult
from scenelab.models.model import Model
from scenelab.pipeline.audit import AuditResult
from scenelab.pipeline.check import CheckResult
from scenelab.pipeline.compare import ComparisonResult
from scenelab.pipeline.doctor import DoctorResult
from scenelab.pipeline.evaluate import EvaluateResult
from scenelab.pipeline.export import ExportResult
from scenelab.pipeline.ingest import IngestResult
from scenelab.pipeline.potentials import FitResult, ShowResult
from scenelab.pipeline.predict import PredictResult
from scenelab.pipeline.stats import StatsResult
from scenelab.pipeline.train import TrainResult

__all__ = [
    "AblateResult",
    "AuditResult",
    "CheckResult",
    "ComparisonResult",
    "CrossValidationResult",
    "DistillResult",
    "DoctorResult",
    "EvaluateResult",
    "ExportResult",
    "FitResult",
    "IngestResult",
    "Inventory",
    "ListedRuns",
    "Model",
    "PooledResult",
    "PredictResult",
    "RemovalResult",
    "RetrainResult",
    "RunResult",
    "ServeResult",
    "ShowResult",
    "StatsResult",
    "StatusResult",
    "TrainResult",
    "UsageResult",
    "VerifyResult",
]
