"""`scenelab list`: what a workspace holds."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel, Field

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.storage.stored_files import VERSION
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import has_store, reachable
from scenelab.pipeline.tracking.registry import ALIAS
from scenelab.pipeline.tracking.removal import registered_versions
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


class DatasetEntry(BaseModel):
    name: str
    version: str
    """The one ingested last."""
    versions: int
    classes: int
    splits: dict[str, int]


class RunEntry(BaseModel):
    name: str
    state: Literal["new", "unfinished", "finished"]
    dataset: str
    network: str
    epochs: int
    validation_mean_iou: float | None


class ModelEntry(BaseModel):
    name: str
    version: int
    champion: bool
    run: str | None


class Inventory(Result):
    datasets: list[DatasetEntry] = Field(default_factory=list)
    runs: list[RunEntry] = Field(default_factory=list)
    models: list[ModelEntry] = Field(default_factory=list)
    """Each registered version."""

    def tables(self) -> list[Table]:
        datasets: list[list[Cell]] = [
            [
                f"{d.name}@{d.version}",
                d.versions,
                d.classes,
                ", ".join(f"{s} {n}" for s, n in d.splits.items()),
            ]
            for d in self.datasets
        ]
        runs: list[list[Cell]] = [
            [r.name, r.state, r.dataset.partition("@")[0], r.network, r.epochs, r.validation_mean_iou]
            for r in self.runs
        ]
        models: list[list[Cell]] = [
            [m.name, Formatted(m.version), ALIAS if m.champion else "", m.run or ""] for m in self.models
        ]
        tables = [
            Table(["data set", "versions", "classes", "images"], [datasets]),
            Table(["run", "state", "data", "network", "epochs", "val IoU"], [runs]),
            Table(["model", "version", "alias", "run"], [models]),
        ]
        return [table for table in tables if table.rows]

    def parts(self) -> list[str | Table]:
        return list(self.tables()) or ["The workspace holds nothing yet."]


def take_inventory(workspace: Workspace) -> Inventory:
    """Lists the data sets, the runs and the registered models. What cannot be read gets a warning."""
    inventory = Inventory()
    for name in workspace.names("datasets"):
        with _warning_if_unreadable():
            if (workspace.dataset(name) / "latest.json").exists():
                inventory.datasets.append(_dataset_entry(Dataset.open(workspace, name)))
    for name in workspace.names("runs"):
        with _warning_if_unreadable():
            folder = RunFolder(workspace.run(name))
            if folder.state() != "new":
                inventory.runs.append(_run_entry(name, folder))
    if has_store(workspace):
        with _warning_if_unreadable(), reachable(workspace):
            inventory.models = [
                ModelEntry(name=v.model, version=v.version, champion=ALIAS in v.aliases, run=v.run)
                for v in sorted(registered_versions(workspace))
            ]
    return inventory


@contextmanager
def _warning_if_unreadable() -> Iterator[None]:
    try:
        yield
    except ExplainedError as error:
        log.warning("%s: %s", error.subject, error.cause)


def _dataset_entry(dataset: Dataset) -> DatasetEntry:
    manifests = (dataset.folder / "versions").glob("*.json")
    return DatasetEntry(
        name=dataset.folder.name,
        version=dataset.manifest.version,
        versions=sum(bool(re.fullmatch(VERSION, path.stem)) for path in manifests),
        classes=len(dataset.manifest.classes),
        splits=dataset.sizes(),
    )


def _run_entry(name: str, folder: RunFolder) -> RunEntry:
    record = RunRecord.read(folder.record)
    model = record.settled_recipe().model
    return RunEntry(
        name=name,
        state=folder.state(),
        dataset=f"{record.dataset}@{record.dataset_version}",
        network=" + ".join(part for part in (model.backbone, model.context, model.crf) if part != "none"),
        epochs=len(record.history) or record.settled_recipe().train.all_epochs(),
        validation_mean_iou=record.history[-1].validation.get("mean_iou") if record.history else None,
    )
