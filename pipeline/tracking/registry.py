"""A registered model in MLflow, and its alias `champion`."""

import os
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.storage.locks import locked
from scenelab.pipeline.storage.workspace import Workspace, checked_model_name
from scenelab.pipeline.tracking.connection import as_default_store, connect, if_found, if_tracked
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
        self.workspace = workspace
        self.name = checked_model_name(name)
        self.folder = workspace.model(name)
        self.client = connect(workspace)

    def locked(self) -> AbstractContextManager[None]:
        """Returns the lock that a retraining or a promotion holds from start to end."""
        return locked(self.folder, "another process is retraining this model.", "wait for it.")

    def moving(self) -> AbstractContextManager[None]:
        """Returns the lock for the moment in which the alias is read and moved."""
        return locked(self.folder / ALIAS, "another process is moving it just now.", "repeat the command.")

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def champion(self) -> int | None:
        """Returns the version that has the alias."""
        model = self._model()
        return int(model.aliases[ALIAS]) if model and ALIAS in model.aliases else None

    def runs(self) -> dict[int, str | None]:
        """Returns the name of each version's run."""
        return {int(version.version): version.tags.get(RUN_TAG) for version in self.versions()}

    def tracker(self, run: str) -> Tracker:
        """Returns a finished run's tracker. If this store has lost the run, it is logged again."""
        folder = RunFolder(self.workspace.run(run))
        record = RunRecord.read(folder.record)
        recorded_id = record.mlflow_run_id
        tracker = open_run(self.workspace, folder, record, record.tags)
        if tracker.run_id != recorded_id:
            tracker.log_settings(record)
            tracker.log_epochs(record.history)
            self.client.set_terminated(tracker.run_id)
        return tracker

    def register(self, run: str, reason: str, at_least: int = 1, earlier: Path | None = None) -> int:
        """Returns the version that holds this run's model. It makes one, if none is numbered `at_least`.

        `earlier` is a copy of that model with another threshold, which a new version is to hold.
        """
        folder = RunFolder(self.workspace.run(run))
        model = find_model(self.workspace, run)
        tracker = self.tracker(run)
        record = RunRecord.read(folder.record)
        if self._model() is None:
            self.client.create_registered_model(self.name)
        for version in [] if earlier else self.versions():
            is_same = (version.run_id, version.source) == (tracker.run_id, record.logged_model)
            if is_same and int(version.version) >= at_least:
                return int(version.version)
        with as_default_store(self.workspace):
            if earlier:
                source = tracker.log_model(earlier)
                record.earlier_models[source] = ModelCard.read(earlier / CARD_FILE).operating_point
            elif record.logged_model and self._has_logged(record.logged_model):
                source = record.logged_model
            else:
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
            made = create()
            while int(made.version) < at_least:  # MLflow only counts up, so numbers are used up
                self.client.delete_model_version(self.name, made.version)
                made = create()
        return int(made.version)

    def promote(self, version: int) -> None:
        """Makes a version the champion. The alias moves last, so a kill leaves one champion or the other."""
        before = self.champion()
        if before not in (None, version):
            self.note_replaced(version, before)
        self.point_at(version)

    def note_decision(self, time: datetime) -> None:
        """Records in MLflow the time of the newest decision that moved the alias."""
        self.client.set_registered_model_tag(self.name, DECIDED_TAG, time.isoformat())

    def knows_of(self, time: datetime) -> bool:
        """Whether the decision of that time has reached this store. An older copy of it has not."""
        model = self._model()
        noted = model and model.tags.get(DECIDED_TAG)
        return bool(noted) and datetime.fromisoformat(noted) >= time

    def replaced(self, version: int) -> int | None:
        """Returns the champion before this version."""
        return int(self.client.get_model_version(self.name, str(version)).tags.get(REPLACED_TAG, 0)) or None

    def note_replaced(self, version: int, before: int | None) -> None:
        self.client.set_model_version_tag(self.name, str(version), REPLACED_TAG, str(before))

    def point_at(self, version: int) -> None:
        self.client.set_registered_model_alias(self.name, ALIAS, str(version))

    def roll_back(self, version: int | None = None) -> int:
        """Moves the alias to this version, or else to the one that the champion replaced, and returns it."""
        versions = {int(entry.version): entry for entry in self.versions()}
        champion = self.champion()
        if champion is None:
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

    def _has_logged(self, uri: str) -> bool:
        """An older copy of the store may have a run, but not the model that it logged last."""
        return if_tracked(self.client, self.client.get_logged_model, uri.removeprefix("models:/")) is not None

    def _model(self) -> Any:
        return if_found(self.client.get_registered_model, self.name)
