"""The types that the functions return."""

from scenelab.jobs.retrain.result import RetrainResult
from scenelab.jobs.retrain.status import StatusResult
from scenelab.jobs.runs.cross_validate import CrossValidationResult
from scenelab.jobs.runs.distill import DistillResult
from scenelab.jobs.runs.run import RunResult
from scenelab.jobs.studies.ablate import AblateResult, ListedRuns
from scenelab.jobs.studies.pooling import PooledResult
from scenelab.jobs.tidy.inventory import Inventory
from scenelab.jobs.tidy.removals import RemovalResult
from scenelab.jobs.tidy.usage import UsageResult
from scenelab.jobs.tidy.verify import VerifyResult
from scenelab.models.model import Model
from scenelab.pipeline.deploy.export.stage import ExportResult
from scenelab.pipeline.deploy.serve.stage import ServeResult
from scenelab.pipeline.doctor.stage import DoctorResult
from scenelab.pipeline.evaluate.compare import ComparisonResult
from scenelab.pipeline.evaluate.stage import EvaluateResult
from scenelab.pipeline.evaluate.threshold import ThresholdResult
from scenelab.pipeline.ingest.check import CheckResult
from scenelab.pipeline.ingest.stage import IngestResult
from scenelab.pipeline.ingest.stats import StatsResult
from scenelab.pipeline.labels.audit.stage import AuditResult
from scenelab.pipeline.potentials.stage import FitResult, ShowResult
from scenelab.pipeline.predict.stage import PredictResult
from scenelab.pipeline.train.stage import TrainResult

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
    "ThresholdResult",
    "TrainResult",
    "UsageResult",
    "VerifyResult",
]
