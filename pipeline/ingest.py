"""The ingest stage: a source's files become a version of a data set."""

import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.engine import choose_engine
from scenelab.pipeline.compute.nodes import check_shared
from scenelab.pipeline.compute.task_pool import reading_map
from scenelab.pipeline.data.datasets import Dataset, Latest, Manifest, Shard, Skipped
from scenelab.pipeline.data.findings import Finding, findings
from scenelab.pipeline.data.fingerprints import Known, KnownSamples
from scenelab.pipeline.data.sharding import Packed, cut_into_shards, pack
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.sources import open_source
from scenelab.pipeline.formats.base import EVERYTHING, Sample, Selection
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import Listed, list_source
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.code_version import code_version
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.store.folders import move_into
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)


class IngestResult(Result):
    dataset: str
    version: str
    format: str
    classes: list[str]
    splits: dict[str, int]
    skipped: list[Skipped]

    def parts(self) -> list[str | Table]:
        return [
            f"{self.dataset}@{self.version}: {len(self.classes)} classes; images: {split_sizes(self.splits)}"
        ]


def ingest(
    workspace: Workspace,
    source: str | Path,
    name: str,
    format: str | None = None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
    skip_bad: bool = False,
    keep_download: bool = False,
    engine: Engine = "auto",
) -> IngestResult:
    """Stores all of the source or, if any file is bad, nothing. With `skip_bad` it stores the rest."""
    folder = workspace.dataset(name)
    if is_uri(str(source)) and choose_engine(engine) == "ray":  # before the download, and not after it
        check_shared(workspace)
    with open_source(workspace, str(source), keep_download) as opened, workspace.scratch() as staging:
        parallel = reading_map(workspace, opened.folder, engine)
        with waiting("Finding the images and their labels"):
            listed = list_source(opened.folder, parallel, format, selection, dataset_yaml)
        listing = listed.listing
        log.info(
            "Ingesting %s: %d images in the layout %s",
            opened.shown(str(listed.root)),
            len(listing.samples),
            listed.format,
        )
        before = _known_samples(folder)
        task = partial(
            _pack,
            classes=len(listing.classes),
            shards=folder / "shards",
            staging=staging,
            source=opened.folder,
        )
        groups = [
            (group, {s.id: entry for s in group if (entry := before.get(s.split, {}).get(s.id))})
            for group in cut_into_shards(listing.samples)
        ]
        packed: list[Packed] = parallel(task, groups)
        found = findings(listed, packed, opened.shown)
        errors = [finding for finding in found if finding.is_error]
        can_skip = all(error.skippable for error in errors) and any(result.shard for result in packed)
        if errors and not (skip_bad and can_skip):
            raise _refusal(errors, can_skip)
        move_into(folder / "shards", list(staging.iterdir()))
    _remember(folder, before, packed)
    if reused := sum(result.reused for result in packed):
        log.info("New or changed images: %d. Unchanged: %d", len(listing.samples) - reused, reused)
    for finding in found:
        log.warning("%s%s", "left out: " if finding.is_error else "", finding.text())
    inside = opened.shown(str(opened.folder)) + os.sep
    skipped = [
        Skipped(file=case.file.removeprefix(inside), cause=case.cause)
        for error in errors
        for case in error.cases
    ]
    manifest = _publish(folder, listed, packed, skipped)
    return IngestResult(
        dataset=name,
        version=manifest.version,
        format=listed.format,
        classes=listing.classes,
        splits=Dataset(name, folder, manifest).sizes(),
        skipped=skipped,
    )


def _pack(
    group: tuple[list[Sample], dict[str, Known]], classes: int, shards: Location, staging: Path, source: Path
) -> Packed:
    return pack(group[0], classes, shards, staging, group[1], source)


def _known_samples(folder: Location) -> dict[str, dict[str, Known]]:
    with suppress(InputError):  # without it, every file is read
        if (known := KnownSamples.read(folder / "files.json")).code == code_version():
            return known.splits
    return {}


def _remember(folder: Location, before: dict[str, dict[str, Known]], packed: list[Packed]) -> None:
    now: dict[str, dict[str, Known]] = {}
    for result in packed:
        now.setdefault(result.split, {}).update(result.known)
    if now != before:
        KnownSamples(code=code_version(), splits=now).write(folder / "files.json")


def _publish(folder: Location, listed: Listed, packed: list[Packed], skipped: list[Skipped]) -> Manifest:
    classes = listed.listing.classes
    version = digest([classes, [summary.digest for result in packed for summary in result.summaries]])[:12]
    splits: dict[str, list[Shard]] = {}
    for result in packed:
        if result.shard:
            splits.setdefault(result.split, []).append(result.shard)
    palette = listed.listing.palette or distinct_colours(len(classes))
    manifest = Manifest(
        version=version,
        format=listed.format,
        classes=classes,
        palette=palette,
        splits=splits,
        skipped=skipped,
    )
    if (
        not (path := folder / "versions" / f"{version}.json").exists()
        or Manifest.read(path).skipped != skipped
    ):
        manifest.write(path)
    if not (path := folder / "latest.json").exists() or Latest.read(path).version != version:
        Latest(version=version).write(path)
    return manifest


def _refusal(errors: list[Finding], can_skip: bool) -> InputError:
    first, *others = [case for error in errors for case in error.cases]
    fix = first.fix
    if others:
        listed = "".join(f"\n  {case.file}" for case in others[:5]) + ("\n  …" if len(others) > 5 else "")
        fix += f"\nOther bad files ({len(others)}), which `scenelab check` explains:{listed}"
    if can_skip:
        fix += "\nWith --skip-bad, the good files are stored without them."
    return InputError(first.file, first.cause, fix)
