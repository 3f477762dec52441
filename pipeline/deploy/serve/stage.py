"""`scenelab serve`: a model behind HTTP, which follows its alias through promotions and rollbacks."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.images.input_changes import input_changes
from scenelab.models.model import Model
from scenelab.pipeline.compute.choice import uses_ray
from scenelab.pipeline.context import Context
from scenelab.pipeline.deploy.serve import local_server, ray_serve
from scenelab.pipeline.deploy.serve.deployment import Address, Deployment
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model, model_title, pinned

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 2, 30


class ServeResult(Result):
    url: str
    version: str
    """The model with which it started."""

    def parts(self) -> list[str | Table]:
        return [
            f"Serving {self.version}\nDocs:   {self.url}/docs\n"
            f"Try:    curl -F image=@photo.jpg {self.url}/overlay -o overlay.png"
        ]


@contextmanager
def serve(
    context: Context, model: str | Path, address: Address, limits: RequestLimits, crf: bool = True
) -> Iterator[ServeResult]:
    """Serves the model until the block ends. Only this process talks to MLflow and reads its files."""
    follower = Follower(context.workspace, str(model), crf)
    version, loaded = follower.first()
    server = ray_serve if uses_ray(context.resources, for_network=True) else local_server
    with server.deployed(version, loaded, address, limits, context.resources) as deployment:
        ended = threading.Event()
        thread = threading.Thread(target=follower.follow, args=(deployment, ended), daemon=True)
        thread.start()
        try:
            yield ServeResult(url=address.url, version=version)
        finally:
            ended.set()
            thread.join()


class Follower:
    """Follows an alias. The served model stays while MLflow is away, or the new one does not suit."""

    def __init__(self, workspace: Workspace, reference: str, crf: bool = True) -> None:
        self.workspace = workspace
        self.reference = reference
        self.crf = crf
        self.version = pinned(workspace, reference)
        self._trouble = ""
        self._model = self._load(self.version)

    def first(self) -> tuple[str, Model]:
        """Returns the first model, after the name under which it is served."""
        if self.reference.startswith("models:/"):
            return self.version, self._model
        return model_title(self.workspace, find_model(self.workspace, self.version)), self._model

    def follow(self, deployment: Deployment, ended: threading.Event) -> None:
        is_alias = self.reference.startswith("models:/") and self.reference != self.version
        while is_alias and not ended.wait(RETRY_SECONDS if self._trouble else POLL_SECONDS):
            self.look(deployment.change)
            deployment.mark_stale(bool(self._trouble))

    def look(self, change: Callable[[str, Model], None]) -> None:
        """Calls `change` if the alias has moved to a usable model that takes the same photos."""
        try:
            version = pinned(self.workspace, self.reference)
            if version != self.version:
                model = self._load(version)
                if changes := input_changes(self._model.card.levels, model.card.levels):
                    cause = f"{version} takes other photos ({'; '.join(changes)}), so it needs a restart."
                    raise InputError(self.reference, cause, "restart the server once its callers are ready.")
                change(version, model)
                log.info("Serving %s in place of %s", version, self.version)
                self._model = model
            self.version = version
            self._trouble = ""
        except Exception as error:
            trouble = error.cause if isinstance(error, ExplainedError) else repr(error)
            if trouble != self._trouble:
                log.warning("Still serving %s. %s: %s", self.version, self.reference, trouble)
            self._trouble = trouble

    def _load(self, version: str) -> Model:
        model = Model.load(find_model(self.workspace, version), self.crf)
        model.warm_up()
        return model
