"""The files that go with a run or with versions of a data set, and their removal."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from scenelab.jobs.tidy.needs import Needs
from scenelab.jobs.tidy.usage import Part, parts_table
from scenelab.models.stored import CARD_FILE
from scenelab.pipeline.compute.task_pool import threaded_map
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.folders import StoredFile, files_below, own_files, remove_folder
from scenelab.pipeline.tracker.connection import has_own_store, has_store, reachable
from scenelab.pipeline.tracker.moved_store import ARTIFACTS
from scenelab.pipeline.tracker.removal import is_logged, remove_model
from scenelab.pipeline.training.features import file_name
from scenelab.pipeline.training.run_folder import RunRecord
from scenelab.pipeline.workspace import Workspace


class RemovalResult(Result):
    dry_run: bool
    bytes: int
    removed: list[Part]
    """Or, in a dry run, what would be."""
    in_use: list[str]
    """What was passed over, as a job is using it."""

    def parts(self) -> list[str | Table]:
        passed = [f"In use, and left alone: {', '.join(self.in_use)}"] if self.in_use else []
        if not self.removed:
            return ["Nothing to remove.", *passed]
        heading = "Without --dry-run, this would be removed:" if self.dry_run else "Removed:"
        return [heading, parts_table(self.removed), *passed]


@dataclass(frozen=True)
class Removal:
    kind: str
    name: str
    files: list[StoredFile]
    """In the order in which they go. What refers to other files goes before them."""
    folders: tuple[Location, ...] = ()
    tracked: RunRecord | None = None
    """The run whose model goes from MLflow."""


def carry_out(
    workspace: Workspace, removals: list[Removal], needs: Needs, dry_run: bool, in_use: Collection[str] = ()
) -> RemovalResult:
    removals = [removal for removal in removals if removal.files]
    for removal in [] if dry_run else removals:
        if removal.tracked and has_store(workspace):
            with reachable(workspace):
                remove_model(workspace, removal.tracked, needs.registered)
        for file in removal.files:
            if file.path.exists():
                file.path.unlink()
        for folder in removal.folders:
            remove_folder(folder)
    parts = [Part(kind=r.kind, name=r.name, bytes=sum(file.size for file in r.files)) for r in removals]
    return RemovalResult(
        dry_run=dry_run,
        bytes=sum(part.bytes for part in parts),
        removed=sorted(parts, key=lambda part: -part.bytes),
        in_use=sorted(in_use),
    )


def of_run(workspace: Workspace, run: str, needs: Needs) -> Removal:
    """With its evaluations and, unless a copy of the run shares them, its artifacts in MLflow."""
    places = dict.fromkeys([workspace.store, workspace.root])  # which holds copies of a bucket's files
    folders = [place / kind / run for place in places for kind in ("runs", "evaluations", "potentials")]
    record = needs.records.get(run)
    if record and sum(other.mlflow_run_id == record.mlflow_run_id for other in needs.records.values()) > 1:
        record = None
    if record:
        model = record.logged_model and f"models/{record.logged_model.removeprefix('models:/')}"
        folders += [workspace.store / ARTIFACTS / own for own in (record.mlflow_run_id, model) if own]
    files = sorted(
        (f for folder in folders for f in own_files(folder)), key=lambda f: f.path.name != CARD_FILE
    )
    return Removal("run", run, files, tuple(folders), record)


def of_lost_stores(workspace: Workspace, needs: Needs) -> list[Removal]:
    """Models that were logged to a database that has since been lost, and that no run refers to."""
    if not has_own_store(workspace):
        return []
    referred = {str(record.logged_model).removeprefix("models:/") for record in needs.records.values()}
    cards = (workspace.root / ARTIFACTS).glob(f"models/*/artifacts/artifacts/model/{CARD_FILE}")
    folders = [card.parents[3] for card in cards if card.parents[3].name not in referred]
    with reachable(workspace):
        lost = tuple(folder for folder in folders if not is_logged(workspace, folder.name))
    return [Removal("MLflow", "lost models", [file for folder in lost for file in own_files(folder)], lost)]


def versions_of(workspace: Workspace, name: str) -> list[str]:
    """The newest first."""
    files = [file for file in files_below(workspace.dataset(name) / "versions") if file.parts[0][0] != "."]
    return [file.path.stem for file in sorted(files, key=lambda file: -file.time)]


def of_versions(
    workspace: Workspace, name: str, gone: Collection[str], all_features: bool = False
) -> list[Removal]:
    """Those versions, and whatever else in the data set no other version needs."""
    kept = [Dataset.open(workspace, f"{name}@{v}") for v in versions_of(workspace, name) if v not in gone]
    shards = {shard.file for d in kept for split in d.manifest.splits.values() for shard in split}
    manifests, data, features = list[StoredFile](), list[StoredFile](), list[StoredFile]()
    for file in files_below(workspace.dataset(name)):
        match file.parts:
            case ("versions", own) if own.removesuffix(".json") in gone:
                manifests.append(file)
            case ("stats", own) if own.partition("-")[0] not in {d.manifest.version for d in kept}:
                data.append(file)
            case ("shards" | "photos", own) if f"{own.partition('.')[0]}.parquet" not in shards:
                data.append(file)
            case ("features", _, _, own) if own.endswith((".arrow", ".partial")):
                features.append(file)
    if features and not all_features:
        wanted = _feature_names(kept)
        features = [file for file in features if file.path.name not in wanted]
    title = ", ".join(f"{name}@{version}" for version in gone) if 0 < len(gone) < 3 else name
    kind = f"{len(gone)} data versions" if len(gone) > 1 else "data version" if gone else "unused shards"
    return [Removal(kind, title, [*manifests, *data]), Removal("features", name, features)]


def _feature_names(versions: list[Dataset]) -> set[str]:
    shards = {}
    for dataset in versions:
        levels = dataset.manifest.levels
        decisive = {"deep": True, "full_depth": True, "bands": {"channels", "ranges"}}
        scale = levels.model_dump_json(include=decisive) if levels else ""  # type: ignore[arg-type]
        for split, own in dataset.manifest.splits.items():
            sizes = dataset.manifest.pixel_sizes.get(split, {})
            for shard in own:
                images = Images(dataset.folder / "shards", [shard], levels, [sizes])
                shards[shard.file, scale, (sizes and levels and levels.pixel_size) or None] = (
                    images.resampled()
                )
    return {
        name
        for images in shards.values()
        for name in threaded_map(partial(_name, images), range(len(images)))
    }


def _name(images: Images, index: int) -> str:
    return file_name(images[index].picture)
