"""Runs in MLflow: settings, curves, evaluations and the model."""

import json
import logging
import os
import re
import shutil
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from filelock import FileLock

from scenelab import models
from scenelab.models.errors import InputError
from scenelab.models.losses.class_weights import loss_weights
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.storage.ownership import copy_stored
from scenelab.pipeline.storage.stored_files import MODEL, REPORT
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import (
    as_default_store,
    connect,
    experiment_name,
    if_tracked,
    outage_errors,
    tracking_uri,
    unreachable,
)
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.tracking.moved_store import ARTIFACTS
from scenelab.pipeline.tracking.run_folder import RunRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

KEY_TAG = "scenelab.key"
WORKSPACE_TAG = "scenelab.workspace"
PARENT_TAG = "mlflow.parentRunId"
MAX_TAG_LENGTH = 8000
MODEL_PACKAGES = (
    "affine",
    "imagecodecs",
    "numba",
    "numpy",
    "openvino",
    "pillow",
    "pydantic",
    "rasterio",
    "safetensors",
    "scipy",
    "tifffile",
    "timm",
    "torch",
)


def log_if_reachable(
    workspace: Workspace, run_id: str | None, name: str, write: Callable[["Tracker"], None]
) -> str:
    """Logs to the run that trained a model, or for one from elsewhere to a new run. Returns the run's id."""
    try:
        trained = Tracker.open(workspace, run_id)
        tracker = trained or Tracker.create(workspace, name)
        with nullcontext() if trained else tracker.running():
            write(tracker)
        return tracker.run_id
    except outage_errors() as error:
        failure = unreachable(workspace, error)
        log.warning("%s: %s Repeat the command to send it this result", failure.subject, failure.cause)
        return run_id or ""


def source_tags() -> dict[str, str]:
    """Returns who and what started this process, which MLflow shows as "Created by" and "Source"."""
    from mlflow.tracking.context.git_context import GitRunContext
    from mlflow.tracking.context.registry import resolve_tags

    return dict(resolve_tags(ignore=[GitRunContext]))  # which warns wherever git is not installed


class Tracker:
    """One MLflow run."""

    def __init__(self, workspace: Workspace, client: "MlflowClient", run_id: str) -> None:
        self.workspace = workspace
        self.client = client
        self.run_id = run_id

    @classmethod
    def create(
        cls, workspace: Workspace, name: str, tags: Mapping[str, str] | None = None, key: str | None = None
    ) -> "Tracker":
        """Creates a run, or returns the one that was already created with this `key`."""
        client = connect(workspace)
        experiment_id = _experiment_id(workspace, client)
        if key and (found := client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'")):
            return cls(workspace, client, found[0].info.run_id)
        origin = {
            "scenelab.version": version("scenelab"),
            "scenelab.code": code_version(),
            WORKSPACE_TAG: str(workspace.store),
        }
        tags = {**source_tags(), **origin, **({KEY_TAG: key} if key else {}), **(tags or {})}
        return cls(workspace, client, client.create_run(experiment_id, run_name=name, tags=tags).info.run_id)

    @classmethod
    def open(cls, workspace: Workspace, run_id: str | None) -> "Tracker | None":
        """Opens a run. Returns None if this store has none, as for a model that was trained elsewhere."""
        client = connect(workspace)
        if not run_id:
            return None
        run = if_tracked(client, client.get_run, run_id)
        return cls(workspace, client, run_id) if run and run.info.lifecycle_stage == "active" else None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Shows the run as running during the block, and afterwards as finished, failed or killed."""
        self.client.update_run(self.run_id, "RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(*outage_errors()):
                self.end_with(error)
            raise
        with suppress(*outage_errors()):  # the work is done, and is not to fail for its status
            self.client.set_terminated(self.run_id)

    def end_with(self, error: BaseException) -> None:
        """Marks the run as failed, or after an interruption as killed."""
        self.client.set_terminated(self.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")

    def log_settings(self, record: RunRecord) -> None:
        """Logs a training's recipe, its data and its class weights as parameters."""
        statistics = record.statistics
        recipe = record.settled_recipe()
        settings: dict[str, Any] = recipe.defining() | {
            "dataset": record.dataset,
            "dataset_version": record.dataset_version,
            "eta": statistics.eta,
            "class_weights": [float(f"{w:.4g}") for w in loss_weights(statistics, recipe.loss.weighting)],
        }
        self.log_params(settings)

    def log_params(self, settings: Mapping[str, Any]) -> None:
        """Logs those that the run lacks, as MLflow lets no parameter change."""
        from mlflow.entities import Param

        logged = self.client.get_run(self.run_id).data.params
        fresh = [Param(key, str(value)) for key, value in settings.items() if key not in logged]
        self.client.log_batch(self.run_id, params=fresh)

    def log_setup(self, record: RunRecord, dataset: Dataset) -> None:
        """Logs the parameters, the data set, and the recipe and class frequencies as artifacts."""
        from scenelab.pipeline.reports.charts import frequency_chart
        from scenelab.pipeline.reports.pages import drawn

        self.log_settings(record)
        statistics = record.statistics
        recipe = record.settled_recipe()
        self.log_dataset(dataset)
        self.client.log_dict(self.run_id, recipe.model_dump(mode="json"), "recipe.yaml")
        self.client.log_dict(self.run_id, statistics.model_dump(), "class-weights.json")
        self.client.log_image(self.run_id, drawn(frequency_chart(statistics)), "class-frequencies.png")

    def log_dataset(self, dataset: Dataset) -> None:
        from mlflow.entities import Dataset as TrackedDataset
        from mlflow.entities import DatasetInput

        kind = "s3" if self.workspace.bucket else "local"
        source = json.dumps({"uri": str(dataset.folder)})
        tracked = TrackedDataset(dataset.name, dataset.manifest.version, kind, source)
        self.client.log_inputs(self.run_id, [DatasetInput(tracked)])

    def log_epochs(self, history: list[Epoch]) -> None:
        """Adds the epochs that the run lacks, so a resumed run has no point twice."""
        logged = {point.step for point in self.client.get_metric_history(self.run_id, "train/loss")}
        for epoch in history:
            if epoch.number not in logged:
                curves = epoch.model_dump(
                    include={"loss", "lr", "images_per_second", "workers", "data_wait"}, exclude_none=True
                )
                values = {f"train/{key}": value for key, value in curves.items()}
                values |= {f"validation/{key}": value for key, value in epoch.validation.items()}
                self.log_metrics(values, epoch.number)
                if epoch.kernel_warnings:
                    self.client.set_tag(
                        self.run_id, "scenelab.kernel_warnings", " ".join(epoch.kernel_warnings)
                    )

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self.client.log_batch(self.run_id, [Metric(key, value, now, step) for key, value in values.items()])

    def log_evaluation(self, title: str, scores: Scores, folder: Path) -> None:
        """Logs an evaluation's scores, those of each class, and its report."""
        prefix = metric_key(title)
        values = scores.summary()
        for index, entry in enumerate(scores.classes):
            for metric, value in entry.model_dump(exclude={"name", "pixels"}, exclude_none=True).items():
                values[f"{metric}/{index}-{metric_key(entry.name)}"] = value
        self.log_metrics({f"{prefix}/{key}": value for key, value in values.items()})
        self.log_folder(folder, f"evaluation/{prefix}")

    def describe(self, text: str) -> None:
        """Shows as much of a text as MLflow takes on the run's page. Indented, it is no Markdown."""
        self.client.set_tag(
            self.run_id, "mlflow.note.content", textwrap.indent(text, "    ")[:MAX_TAG_LENGTH]
        )

    def log_folder(self, folder: Path, name: str) -> None:
        """Logs the report in a folder, and none of the files that a person has put beside it."""
        with self.workspace.scratch() as report:
            copy_stored(folder, report, REPORT)
            self.client.log_artifacts(self.run_id, str(report), name)

    def log_model(self, folder: Path) -> str:
        """Logs a model folder as a pyfunc, and returns its URI.

        A source file defines it, so loading it unpickles nothing. It carries the networks' code, so a server
        needs only public packages.
        """
        import mlflow
        import numpy as np
        from mlflow.types import Schema, TensorSpec

        # MLflow enforces a schema of the inputs, and none allows both arrays and base64.
        signature = mlflow.models.ModelSignature(
            outputs=Schema([TensorSpec(np.dtype("int16"), (-1, -1, -1))])
        )
        with (
            self.workspace.scratch() as code,
            as_default_store(self.workspace),
            mlflow.start_run(self.run_id, nested=True),
            # Its advice is for the model's author, and it overrides a filter.
            warnings.catch_warnings(record=True, action="ignore"),
            # It would list every installed file, to check versions that were just read from the packages.
            patch("mlflow.utils.environment.warn_dependency_requirement_mismatches"),
        ):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(Path(models.__file__).parent, code / "scenelab" / "models", ignore=ignore)
            copy_stored(folder, code / "model", MODEL)
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                artifacts={"model": (code / "model").as_uri()},
                signature=signature,
                code_paths=[str(code / "scenelab")],
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in MODEL_PACKAGES],
            )
        return str(logged.model_uri)


def _experiment_id(workspace: Workspace, client: "MlflowClient") -> str:
    """Returns the experiment that MLFLOW_EXPERIMENT_NAME names, or else `scenelab`. It is made if need be."""
    title = experiment_name()
    with FileLock(workspace.root / ".mlflow.lock"):
        experiment = client.get_experiment_by_name(title)
        if experiment is None:
            return str(client.create_experiment(title, _artifact_location(workspace)))
    if experiment.lifecycle_stage == "deleted":
        raise InputError(
            f"the MLflow experiment {title}",
            "it was deleted.",
            "restore it with `mlflow experiments restore`, or name another in MLFLOW_EXPERIMENT_NAME.",
        )
    return str(experiment.experiment_id)


def _artifact_location(workspace: Workspace) -> str | None:
    """A server stores artifacts where it was told to. A bare database would use the current folder."""
    if not tracking_uri(workspace).startswith(("sqlite", "postgresql", "mysql", "mssql")):
        return None
    if workspace.bucket and os.environ.get("MLFLOW_TRACKING_URI"):
        return str(workspace.bucket / ARTIFACTS)
    return (workspace.root / ARTIFACTS).as_uri()


def metric_key(text: str) -> str:
    """Replaces the characters that MLflow refuses in a key. The tables hold the names in full."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:80]
