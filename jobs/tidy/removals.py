"""The files that go with a run or with versions of a data set, and their removal."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import Field

from scenelab.jobs.tidy.needs import Needs
from scenelab.jobs.tidy.usage import MOST_ROWS, Part, parts_table
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.compute.local_executor import threaded_map
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.features.cache import file_name
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import StoredFile, entries_below, files_below, remove_empty_folders
from scenelab.pipeline.storage.stored_files import VERSION, WORKSPACE
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import has_own_store, has_store, reachable
from scenelab.pipeline.tracking.moved_store import ARTIFACTS
from scenelab.pipeline.tracking.removal import is_logged, remove_model
from scenelab.pipeline.tracking.run_folder import RunRecord

log = logging.getLogger(__name__)


class RemovalResult(Result):
    dry_run: bool
    bytes: int
    removed: list[Part]
    """What was removed or, in a dry run, would be."""
    in_use: list[str]
    """What was passed over, as a job is using it."""
    foreign: list[str] = Field(default_factory=list)
    """The files and links that were left, as scenelab cannot show that it wrote them in this workspace."""

    def parts(self) -> list[str | Table]:
        notes = [f"In use, and left alone: {', '.join(self.in_use)}"] if self.in_use else []
        if self.foreign:
            lines = self.foreign[:MOST_ROWS]
            if more := len(self.foreign) - len(lines):
                lines.append(f"and {more:,} more, which --json lists")
            notes.append(
                "\n  ".join(["Left alone, as scenelab did not write them in this workspace:", *lines])
            )
        if not self.removed:
            return ["Nothing to remove.", *notes]
        heading = "Without --dry-run, this would be removed:" if self.dry_run else "Removed:"
        return [heading, parts_table(self.removed), *notes]


@dataclass(frozen=True)
class Removal:
    kind: str
    name: str
    files: list[StoredFile]
    """From `listed`, and in the order in which they go: a file goes before those that it refers to."""
    folders: tuple[Location, ...] = ()
    """They go too, if they are then empty."""
    tracked: RunRecord | None = None
    """The run whose model goes from MLflow."""


def listed(place: Location, *names: str) -> list[StoredFile]:
    """Lists a folder of the workspace at `place`, with parts that begin at the workspace.

    If the folder lies behind a link, that link is the only entry.
    """
    folder = place
    for depth, name in enumerate(names, 1):
        folder /= name
        if isinstance(folder, Path) and folder.is_symlink():
            names = names[:depth]
            break
    return [file._replace(parts=(*names, *file.parts)) for file in entries_below(folder)]


def carry_out(
    workspace: Workspace, removals: list[Removal], needs: Needs, dry_run: bool, in_use: Collection[str] = ()
) -> RemovalResult:
    """Deletes those of the removals' files that scenelab wrote, and names the others."""
    parts: list[Part] = []
    foreign: set[str] = set()
    for removal in removals:
        owned = dict(zip(removal.files, threaded_map(WORKSPACE.owns, removal.files), strict=True))
        foreign.update(str(file.path) for file, is_owned in owned.items() if not is_owned)
        files = [file for file, is_owned in owned.items() if is_owned]
        if not files:
            continue
        parts.append(Part(kind=removal.kind, name=removal.name, bytes=sum(file.size for file in files)))
        if dry_run:
            continue
        if removal.tracked and has_store(workspace):
            with reachable(workspace):
                foreign.update(remove_model(workspace, removal.tracked, needs.registered))
        for file in files:
            if file.path.exists():
                file.path.unlink()
        for folder in filter(workspace.contains, removal.folders):
            remove_empty_folders(folder)
    return RemovalResult(
        dry_run=dry_run,
        bytes=sum(part.bytes for part in parts),
        removed=sorted(parts, key=lambda part: -part.bytes),
        in_use=sorted(in_use),
        foreign=sorted(foreign),
    )


def of_run(workspace: Workspace, run: str, needs: Needs) -> Removal:
    """Plans the removal of a run, its evaluations and, unless a copy of it shares them, its artifacts."""
    if not workspace.contains(workspace.run(run)):  # it stays, and so does all that goes with it
        return Removal("run", run, listed(workspace.store, "runs", run))
    places = dict.fromkeys([workspace.store, workspace.root])  # which holds copies of a bucket's files
    folders = [(place, f"{kind}/{run}") for place in places for kind in ("runs", "evaluations", "potentials")]
    record = needs.records.get(run)
    if record and sum(other.mlflow_run_id == record.mlflow_run_id for other in needs.records.values()) > 1:
        record = None
    if record:
        models = [f"models/{model_id}" for model_id in record.model_ids()]
        artifacts = [f"{ARTIFACTS}/{folder}" for folder in (record.mlflow_run_id, *models) if folder]
        folders += [(place, folder) for place in places for folder in artifacts]
    files = [file for place, folder in folders for file in listed(place, *folder.split("/"))]
    files.sort(key=lambda file: file.path.name != CARD_FILE)
    return Removal("run", run, files, tuple(place / folder for place, folder in folders), record)


def of_lost_stores(workspace: Workspace, needs: Needs) -> list[Removal]:
    """Plans the removal of models that were logged to a lost database, and that no run refers to."""
    if not has_own_store(workspace):
        return []
    referred = {model_id for record in needs.records.values() for model_id in record.model_ids()}
    cards = (workspace.root / ARTIFACTS).glob(f"models/*/artifacts/artifacts/model/{CARD_FILE}")
    folders = [card.parents[3] for card in cards if card.parents[3].name not in referred]
    with reachable(workspace):
        lost = tuple(folder for folder in folders if not is_logged(workspace, folder.name))
    files = [file for folder in lost for file in listed(workspace.root, ARTIFACTS, "models", folder.name)]
    return [Removal("MLflow", "lost models", files, lost)]


def versions_of(workspace: Workspace, name: str) -> list[str]:
    """Returns a data set's versions, the newest first."""
    folder = workspace.dataset(name) / "versions"
    times = {file.path: file.time for file in files_below(folder)}
    paths: list[Location] = [path for path in folder.glob("*.json") if re.fullmatch(VERSION, path.stem)]
    return [path.stem for path in sorted(paths, key=lambda path: (-times.get(path, 0), path.name))]


def of_versions(
    workspace: Workspace, name: str, gone: Collection[str], all_features: bool = False
) -> list[Removal]:
    """Plans the removal of these versions, and of whatever else in the data set no other version needs.

    It raises if a version cannot be read.
    """
    files = listed(workspace.store, "datasets", name)
    versions = {v: Dataset.open(workspace, f"{name}@{v}") for v in versions_of(workspace, name)}
    gone = [v for v in gone if workspace.contains(workspace.dataset(name) / "versions" / f"{v}.json")]
    kept = {version: dataset for version, dataset in versions.items() if version not in gone}
    shards = {shard.file for d in kept.values() for split in d.manifest.splits.values() for shard in split}
    # A manifest without a checksum may be damaged all the same, and then names a shard that never was.
    missing = shards - {path.name for path in (workspace.dataset(name) / "shards").glob("*")}
    if missing:
        log.warning(
            "%s lacks the shard %s, so it keeps all others. Run `scenelab verify`", name, min(missing)
        )
    manifests: list[StoredFile] = []
    data: list[StoredFile] = []
    features: list[StoredFile] = []
    for file in files:
        match file.parts[2:]:
            case _ if not (file.is_regular and WORKSPACE.names("/".join(file.parts))):
                data.append(file)  # so that it is reported as foreign
            case ("versions", _) if file.path.stem in gone:
                manifests.append(file)
            case ("staging", *_):  # of an ingest that was killed
                data.append(file)
            case _ if missing:
                pass
            case ("stats", base) if base.partition("-")[0] not in kept:
                data.append(file)
            case ("shards" | "photos", base) if f"{base.partition('.')[0]}.parquet" not in shards:
                data.append(file)
            case ("features", *_):
                features.append(file)
    if features and not all_features:
        wanted = _feature_names(list(kept.values()))
        features = [file for file in features if file.path.name not in wanted]
    title = ", ".join(f"{name}@{version}" for version in gone) if 0 < len(gone) < 3 else name
    kind = f"{len(gone)} data versions" if len(gone) > 1 else "data version" if gone else "unused shards"
    return [Removal(kind, title, [*manifests, *data]), Removal("features", name, features)]


def _feature_names(versions: list[Dataset]) -> set[str]:
    """Returns the names of the feature files that these versions' images have."""
    shards = {}
    for dataset in versions:
        levels = dataset.manifest.levels
        decisive = {"deep": True, "full_depth": True, "bands": {"channels", "ranges"}}
        scale = levels.model_dump_json(include=decisive) if levels else ""  # type: ignore[arg-type]
        for split, split_shards in dataset.manifest.splits.items():
            sizes = dataset.manifest.pixel_sizes.get(split, {})
            pixel_size = levels.pixel_size if sizes and levels else None
            for shard in split_shards:
                images = Images(dataset.folder / "shards", [shard], levels, [sizes])
                shards[shard.file, scale, pixel_size] = images.resampled()
    return {
        name
        for images in shards.values()
        for name in threaded_map(partial(_name, images), range(len(images)))
    }


def _name(images: Images, index: int) -> str:
    return file_name(images[index].picture)
