"""Sends a training to MLflow from a background thread, so that an outage neither stops nor slows it."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from scenelab.models.waiting import waiting
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import outage_errors, refusal
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.runs import Tracker

log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 10.0
PATIENCE_SECONDS = 60.0


class TrainingLog:
    """`begin` opens the run and logs its settings. It is called until it has succeeded once."""

    def __init__(self, begin: Callable[[], Tracker], patience_seconds: float = PATIENCE_SECONDS) -> None:
        self._begin = begin
        self._patience = patience_seconds
        self._tracker: Tracker | None = None
        self._history: list[Epoch] = []
        self._is_behind = False
        self._changed = threading.Event()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def __enter__(self) -> "TrainingLog":
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stop()
        if error is not None:
            with suppress(Exception):  # on a full disk, say: the training's error is the one to show
                self._send().end_with(error)

    def update(self, history: list[Epoch]) -> None:
        """Hands the finished epochs to the thread, and returns at once."""
        self._history = list(history)
        self._changed.set()

    def finish(self, history: list[Epoch], model: Path) -> str | None:
        """Sends the last epochs and the model. Returns its URI, or None if MLflow stays away."""
        self._stop()
        self._history = history
        deadline = time.monotonic() + self._patience
        while True:
            try:
                tracker = self._send()
                uri = tracker.log_model(model)
                tracker.client.set_terminated(tracker.run_id)
                return uri
            except outage_errors() as error:
                self._note(error)
                if refusal(error) or time.monotonic() >= deadline:
                    return None
                time.sleep(SECONDS_BETWEEN_TRIES)

    def _keep_up(self) -> None:
        while not self._ended.is_set():
            self._changed.clear()
            try:
                self._send()
            except Exception as error:  # whatever it is, `finish` meets it again
                self._note(error)
            self._changed.wait(SECONDS_BETWEEN_TRIES if self._is_behind else None)

    def _send(self) -> Tracker:
        self._tracker = self._tracker or self._begin()
        self._tracker.log_epochs(self._history)
        if self._is_behind:
            log.info("MLflow answers again, and has what it missed")
        self._is_behind = False
        return self._tracker

    def _note(self, error: Exception) -> None:
        """Warns once for each outage."""
        if self._is_behind:
            return
        self._is_behind = True
        if refused := refusal(error):
            log.warning("MLflow: %s Its metrics are kept. Fix: %s", *refused)
        else:
            log.warning("MLflow fails (%s). Its metrics are kept, and sent later", type(error).__name__)

    def _stop(self) -> None:
        self._ended.set()
        while self._thread.is_alive():
            self._changed.set()
            self._thread.join(0.1)


def open_run(
    workspace: Workspace, folder: RunFolder, record: RunRecord, tags: Mapping[str, str] | None
) -> Tracker:
    """Opens a training's MLflow run. If the store has none, it creates one, and notes it in the record."""
    tracker = Tracker.open(workspace, record.mlflow_run_id)
    if tracker is None:
        tracker = Tracker.create(workspace, folder.path.name, tags, record.key)
        record.mlflow_run_id = tracker.run_id
        record.logged_model, record.earlier_models = None, {}
        record.write(folder.record)
    return tracker


def begin_run(
    workspace: Workspace,
    folder: RunFolder,
    record: RunRecord,
    dataset: Dataset,
    tags: Mapping[str, str] | None,
) -> Tracker:
    """Opens a training's MLflow run, shows it as running, and logs its set-up."""
    tracker = open_run(workspace, folder, record, tags)
    tracker.client.update_run(tracker.run_id, "RUNNING")
    tracker.log_setup(record, dataset)
    return tracker


def send_model(workspace: Workspace, folder: RunFolder, record: RunRecord, tracking: TrainingLog) -> None:
    """Sends a finished run's model to MLflow, and notes in its record that nothing is left to send."""
    with waiting("Sending the model to MLflow"):
        record.logged_model = tracking.finish(record.history, find_model(workspace, folder.path.name))
    if record.logged_model is None:
        log.warning("The model is saved, but MLflow does not have it. Repeat the command to send it the rest")
    else:
        record.unsent = False
        record.write(folder.record)
