"""A registered model in MLflow, and its alias `champion`."""

import os
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from typing import Any

from scenelab.models.errors import InputError
from scenelab.pipeline.storage.locks import locked
from scenelab.pipeline.storage.workspace import Workspace, checked_model_name
from scenelab.pipeline.tracking.connection import as_default_store, connect
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.runs import Tracker
from scenelab.pipeline.tracking.training_log import open_run

ALIAS = "champion"
REPLACED_TAG = "scenelab.replaced"
RUN_TAG = "scenelab.run"
MODEL_TAG = "scenelab.model"
DECIDED_TAG = "scenelab.decided"


class Registry:
    def __init__(self, workspace: Workspace, name: str) -> None:
        if workspace.bucket and not os.environ.get("MLFLOW_TRACKING_URI"):
            raise InputError(
                workspace.store,
                "a bucket cannot hold MLflow's database, so only this computer would know the champion.",
                "set MLFLOW_TRACKING_URI to an MLflow server.",
            )
        self.workspace, self.name = workspace, checked_model_name(name)
        self.folder = workspace.model(name)
        self.client = connect(workspace)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder, "another process is retraining this model.", "wait for it.")

    def moving(self) -> AbstractContextManager[None]:
        """Held for the moment in which the alias is read and moved."""
        return locked(self.folder / ALIAS, "another process is moving it just now.", "repeat the command.")

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def champion(self) -> int | None:
        model = self._model()
        return int(model.aliases[ALIAS]) if model and ALIAS in model.aliases else None

    def runs(self) -> dict[int, str | None]:
        """By version."""
        return {int(version.version): version.tags.get(RUN_TAG) for version in self.versions()}

    def tracker(self, run: str) -> Tracker:
        """Of a finished run. If this store has lost it, it is made again."""
        folder = RunFolder(self.workspace.run(run))
        record = RunRecord.read(folder.record)
        before, tracker = record.mlflow_run_id, open_run(self.workspace, folder, record, record.tags)
        if tracker.run_id != before:
            tracker.log_settings(record)
            tracker.log_epochs(record.history)
            self.client.set_terminated(tracker.run_id)
        return tracker

    def register(self, run: str, reason: str, at_least: int = 1) -> int:
        """The version that holds this run's model. It is made only once, and numbered `at_least` this."""
        from mlflow.exceptions import MlflowException

        folder = RunFolder(self.workspace.run(run))
        model, tracker = find_model(self.workspace, run), self.tracker(run)
        record = RunRecord.read(folder.record)
        if self._model() is None:
            self.client.create_registered_model(self.name)
        for version in self.versions():
            if version.run_id == tracker.run_id and int(version.version) >= at_least:
                return int(version.version)
        with as_default_store(self.workspace):
            if (source := record.logged_model) is None:
                source = record.logged_model = tracker.log_model(model)
                record.write(folder.record)
            create = partial(
                self.client.create_model_version,
                self.name,
                source,
                tracker.run_id,
                {RUN_TAG: run},
                description=reason,
                model_id=source.removeprefix("models:/"),
            )
            try:
                while int((made := create()).version) < at_least:
                    self.client.delete_model_version(self.name, made.version)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                raise InputError(run, "its model was deleted from MLflow.", "train it again.") from error
        return int(made.version)

    def promote(self, version: int) -> None:
        """Moving the alias is one write, and the last. So a kill leaves one champion or the other."""
        if (before := self.champion()) not in (None, version):
            self.note_replaced(version, before)
        self.point_at(version)

    def note_decision(self, time: datetime) -> None:
        self.client.set_registered_model_tag(self.name, DECIDED_TAG, time.isoformat())

    def knows_of(self, time: datetime) -> bool:
        """Whether the decision of that time has reached this store. An older copy of it has not."""
        noted = (model := self._model()) and model.tags.get(DECIDED_TAG)
        return bool(noted) and datetime.fromisoformat(noted) >= time

    def replaced(self, version: int) -> int | None:
        """The champion before it."""
        return int(self.client.get_model_version(self.name, str(version)).tags.get(REPLACED_TAG, 0)) or None

    def note_replaced(self, version: int, before: int | None) -> None:
        self.client.set_model_version_tag(self.name, str(version), REPLACED_TAG, str(before))

    def point_at(self, version: int) -> None:
        self.client.set_registered_model_alias(self.name, ALIAS, str(version))

    def roll_back(self, version: int | None = None) -> int:
        """To this version, or else to the one that the champion replaced. Returns the new champion."""
        versions = {int(entry.version): entry for entry in self.versions()}
        if (champion := self.champion()) is None:
            raise InputError(self.name, "this model has no champion.", "`scenelab list` shows those that do.")
        listed = ", ".join(map(str, sorted(versions)))
        if version is None and REPLACED_TAG not in versions[champion].tags:
            raise InputError(
                self.name,
                f"its champion, version {champion}, replaced none.",
                f"name one of {listed} with --to.",
            )
        version = version or int(versions[champion].tags[REPLACED_TAG])
        if version not in versions:
            raise InputError(self.name, f"it has no version {version}.", f"name one of {listed} with --to.")
        self.point_at(version)
        return version

    def versions(self) -> list[Any]:
        return list(self.client.search_model_versions(f"name = '{self.name}'"))

    def _model(self) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
