"""`scenelab serve`: a model behind HTTP, which follows its alias through promotions and rollbacks."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scenelab.models.errors import ExplainedError
from scenelab.models.model import Model
from scenelab.pipeline.compute.ray_serve import Address, deployed
from scenelab.pipeline.recipe import Device
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.serving.limits import RequestLimits
from scenelab.pipeline.tracker.model_lookup import find_model, model_title, pinned
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 2, 30


class ServeResult(Result):
    url: str
    version: str
    """That it started with."""

    def parts(self) -> list[str | Table]:
        return [
            f"Serving {self.version}\nDocs:   {self.url}/docs\n"
            f"Try:    curl -F image=@photo.jpg {self.url}/overlay -o overlay.png"
        ]


@contextmanager
def serve(
    workspace: Workspace,
    model: str | Path,
    address: Address,
    replicas: int | None,
    limits: RequestLimits,
    crf: bool = True,
    device: Device = "auto",
) -> Iterator[ServeResult]:
    """Only this process talks to MLflow and reads the model's files."""
    follower = Follower(workspace, str(model), crf)
    version, loaded = follower.first()
    with deployed(version, loaded, address, replicas, limits, device) as change:
        ended = threading.Event()
        thread = threading.Thread(target=follower.follow, args=(change, ended), daemon=True)
        thread.start()
        try:
            yield ServeResult(url=address.url, version=version)
        finally:
            ended.set()
            thread.join()


class Follower:
    """While MLflow is away or the new model is unusable, the one that is being served stays."""

    def __init__(self, workspace: Workspace, reference: str, crf: bool = True) -> None:
        self.workspace, self.reference, self.crf = workspace, reference, crf
        self.version, self._trouble = pinned(workspace, reference), ""

    def first(self) -> tuple[str, Model]:
        if self.reference.startswith("models:/"):
            return self.version, self._load(self.version)
        return model_title(self.workspace, find_model(self.workspace, self.version)), self._load(self.version)

    def follow(self, change: Callable[[str, Model], None], ended: threading.Event) -> None:
        is_alias = self.reference.startswith("models:/") and self.reference != self.version
        while is_alias and not ended.wait(RETRY_SECONDS if self._trouble else POLL_SECONDS):
            self.look(change)

    def look(self, change: Callable[[str, Model], None]) -> None:
        try:
            if (version := pinned(self.workspace, self.reference)) != self.version:
                change(version, self._load(version))
                log.info("Serving %s in place of %s", version, self.version)
            self.version, self._trouble = version, ""
        except Exception as error:
            trouble = error.cause if isinstance(error, ExplainedError) else repr(error)
            if trouble != self._trouble:
                log.warning("Still serving %s. %s: %s", self.version, self.reference, trouble)
            self._trouble = trouble

    def _load(self, version: str) -> Model:
        (model := Model.load(find_model(self.workspace, version), self.crf)).warm_up()
        return model
