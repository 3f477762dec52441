"""`scenelab rm`: one run, or one version of a data set."""

from scenelab.jobs.tidy.needs import find_needs
from scenelab.jobs.tidy.removals import (
    Removal,
    RemovalResult,
    carry_out,
    listed,
    of_run,
    of_versions,
    versions_of,
)
from scenelab.models.errors import InputError
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.users import unused
from scenelab.pipeline.storage.workspace import Workspace


def remove(workspace: Workspace, name: str, dry_run: bool = False) -> RemovalResult:
    """Removes a run, or the data version NAME@VERSION. Refuses what is needed or in use."""
    dataset, _, version = name.partition("@")
    if version:
        Dataset.open(workspace, name)
    elif name not in workspace.names("runs"):
        raise InputError(
            name,
            f"no run of this name is in {workspace.store}.",
            "give a run, or a data version as NAME@VERSION. `scenelab list` shows them.",
        )
    with unused(workspace.dataset(dataset) if version else workspace.run(name)) as is_free:
        if not is_free:
            raise InputError(name, "a running job is using it.", "repeat the command when that has ended.")
        needs = find_needs(workspace, rollbacks=1)
        if reason := (needs.versions if version else needs.runs).get(name):
            raise InputError(name, f"it is needed: {reason}.", "remove or replace what needs it first.")
        removals = _of_version(workspace, dataset, version) if version else [of_run(workspace, name, needs)]
        return carry_out(workspace, removals, needs, dry_run)


def _of_version(workspace: Workspace, name: str, version: str) -> list[Removal]:
    if versions_of(workspace, name) == [version]:
        files = sorted(listed(workspace.store, "datasets", name), key=lambda f: f.path.name != "latest.json")
        return [Removal("data set", name, files, (workspace.dataset(name),))]
    if Dataset.open(workspace, name).manifest.version == version:
        raise InputError(
            f"{name}@{version}",
            f"it is what the name {name} stands for.",
            "ingest the data that should take its place, or remove the other versions first.",
        )
    return of_versions(workspace, name, [version])
