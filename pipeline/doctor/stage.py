"""`doctor`: checks that this computer, or every node of a cluster, can train."""

import os
import uuid
from collections.abc import Callable

from scenelab.models.errors import ExplainedError
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.documents import write_whole
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute import connection, nodes
from scenelab.pipeline.compute.choice import uses_ray
from scenelab.pipeline.compute.this_computer import forked_rng
from scenelab.pipeline.context import Context
from scenelab.pipeline.doctor.checks import Check, cluster_checks, computer_checks, first_line, verdict
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.storage.credentials import redacted, without_secrets
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import connect, has_store, reachable, tracking_uri

HERE = "this computer"


class DoctorResult(Result):
    checks: list[Check]

    @property
    def is_healthy(self) -> bool:
        """Whether no check has failed."""
        return all(check.status != "failed" for check in self.checks)

    def parts(self) -> list[str | Table]:
        rows: list[list[Cell]] = [[c.place, c.name, c.status, c.found] for c in self.checks]
        fixes = [f"Fix for {c.name} on {c.place}: {c.fix}" for c in self.checks if c.fix]
        return [Table(["where", "check", "status", "found"], [rows]), *(fixes or ["All is in order."])]


def doctor(context: Context, recipe: Recipe) -> DoctorResult:
    """Checks the devices, the storage, MLflow and the recipe's weights. A failed check raises nothing."""
    workspace = context.workspace
    on_ray = uses_ray(context.resources, for_network=True)
    if on_ray:
        connection.connect()
    with waiting("Checking the devices and their kernels"):
        checks = cluster_checks() if on_ray else computer_checks(HERE)
    checks.append(_tried("all nodes" if on_ray else HERE, "storage", lambda: _storage(workspace, on_ray)))
    if workspace.bucket and not os.environ.get("MLFLOW_TRACKING_URI"):
        found = "runs are tracked on this computer only"
        fix = "set MLFLOW_TRACKING_URI to a server."
        checks.append(Check(place=HERE, name="MLflow", status="warning", found=found, fix=fix))
    elif has_store(workspace):
        checks.append(_tried(HERE, "MLflow", lambda: _mlflow(workspace)))
    return DoctorResult(checks=[*checks, _tried(HERE, "weights", lambda: _weights(recipe))])


def _tried(place: str, name: str, check: Callable[[], str]) -> Check:
    try:
        return verdict(place, name, check())
    except ExplainedError as error:
        return verdict(place, name, redacted(f"{error.subject}: {error.cause}"), error.fix)


def _storage(workspace: Workspace, on_ray: bool) -> str:
    probe = workspace.store / f".probe-{uuid.uuid4().hex}"
    content = os.urandom(64)
    try:
        write_whole(probe, content)
        is_same = probe.read_bytes() == content
        probe.unlink()
    except OSError as error:
        fix = "give this user the right to read, write and delete there, or choose another --workspace."
        raise ExplainedError(workspace.store, first_line(error), fix) from error
    if not is_same:
        raise ExplainedError(workspace.store, "it gives back other bytes.", "choose another --workspace.")
    if on_ray:
        nodes.check_shared(workspace, waits=False)
    return f"{workspace.store} can be written and read"


def _mlflow(workspace: Workspace) -> str:
    with reachable(workspace):
        connect(workspace).search_experiments(max_results=1)
    return f"{without_secrets(tracking_uri(workspace))} answers"


def _weights(recipe: Recipe) -> str:
    """Loads the backbone's weights. Only the driver needs them, as it sends the network to the workers."""
    with forked_rng():
        LabelingNetwork(recipe.model, 2)
    return f"{recipe.model.backbone} loads"
