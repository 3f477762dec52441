"""The ingest stage: a source's files become a version of a data set."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Manifest, Skipped
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.fetch.arrivals import check_quiet
from scenelab.pipeline.fetch.sources import open_source
from scenelab.pipeline.formats.base import ParallelMap, Sample
from scenelab.pipeline.formats.holdout import MADE_SPLITS, hold_out
from scenelab.pipeline.formats.listing import Listed, list_source
from scenelab.pipeline.ingest.findings import Finding, findings
from scenelab.pipeline.ingest.fingerprints import Known, KnownSamples
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.ingest.returned_drafts import with_drafts_in_training
from scenelab.pipeline.ingest.sharding import Packed, cut_into_shards, pack
from scenelab.pipeline.ingest.versions import manifests_by_age, publish
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace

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
    context: Context, source: str | Path, name: str, options: SourceOptions = AS_FOUND
) -> IngestResult:
    """Stores all of the source as a version of the data set `name` or, if any file is bad, nothing."""
    workspace = context.workspace
    folder = workspace.dataset(name)
    with (
        open_source(workspace, str(source), options.keep_download) as opened,
        workspace.scratch() as staging,
        in_use(folder),
    ):
        parallel = context.file_executor(Files.labelled(opened.folder), [opened.folder, staging]).map
        with waiting("Finding the images and their labels"):
            listed = list_source(
                opened.folder, parallel, options.format, options.selection, options.dataset_yaml
            )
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
        read, earlier = _Reader(parallel, task, before), _earlier_splits(workspace, name, listed)
        if earlier:  # so that unchanged images are looked for in the split in which they were stored
            samples = hold_out(listing.samples, listed.validation, earlier)
            listed = replace(listed, listing=replace(listing, samples=samples))
        packed = read(listed.listing.samples)
        reused = sum(result.reused for result in packed)
        summaries = [summary for result in packed for summary in result.summaries]
        listed, twins, _, drafts = with_drafts_in_training(workspace, listed, summaries, earlier)
        packed = read(listed.listing.samples)
        if options.quiet_since is not None:
            suffixes = {path.suffix for sample in listing.samples for path in (sample.image, sample.label)}
            check_quiet(workspace, opened, suffixes, options.quiet_since)
        found = findings(listed, packed, opened.shown, twins)
        errors = [finding for finding in found if finding.is_error]
        can_skip = all(error.skippable for error in errors) and any(result.shard for result in packed)
        if errors and not (options.skip_bad and can_skip):
            raise _refusal(errors, can_skip)
        needed = {result.shard.file for result in packed if result.shard}
        move_into(folder / "shards", [path for path in staging.iterdir() if path.name in needed])
        _remember(folder, before, packed)
        if reused:
            log.info("New or changed images: %d. Unchanged: %d", len(listing.samples) - reused, reused)
        for finding in found:
            log.warning("%s%s", "left out: " if finding.is_error else "", finding.text())
        inside = opened.shown(str(opened.folder)) + os.sep
        skipped = [
            Skipped(file=case.file.removeprefix(inside), cause=case.cause)
            for error in errors
            for case in error.cases
        ]
        manifest = publish(folder, listed, packed, skipped, drafts)
    return IngestResult(
        dataset=name,
        version=manifest.version,
        format=listed.format,
        classes=listing.classes,
        splits=Dataset(name, folder, manifest).sizes(),
        skipped=skipped,
    )


class _Task(NamedTuple):
    """The samples of one shard, and what is known of them, as `pack` takes it."""

    samples: list[Sample]
    known: dict[str, Known]
    just_read: dict[str, Known]


class _Reader:
    """Packs samples into shards. A second call decodes only the samples whose split has changed."""

    def __init__(
        self, parallel: ParallelMap, task: Callable[..., Packed], before: dict[str, dict[str, Known]]
    ) -> None:
        self.parallel, self.task, self.before = parallel, task, before
        self.done: dict[tuple[str, ...], Packed] = {}

    def __call__(self, samples: list[Sample]) -> list[Packed]:
        groups = {(group[0].split, *(s.id for s in group)): group for group in cut_into_shards(samples)}
        read = _by_split(self.done.values())
        new = {
            key: _Task(group, _entries(group, self.before), _entries(group, read))
            for key, group in groups.items()
            if key not in self.done
        }
        self.done |= zip(new, self.parallel(self.task, list(new.values())) if new else [], strict=True)
        return [self.done[key] for key in groups]


def _by_split(packed: Iterable[Packed]) -> dict[str, dict[str, Known]]:
    known: dict[str, dict[str, Known]] = {}
    for result in packed:
        known.setdefault(result.split, {}).update(result.known)
    return known


def _entries(samples: list[Sample], known: dict[str, dict[str, Known]]) -> dict[str, Known]:
    return {s.id: entry for s in samples if (entry := known.get(s.split, {}).get(s.id))}


def _earlier_splits(workspace: Workspace, name: str, listed: Listed) -> dict[str, str]:
    """Where each image was put last, if the last version made its validation split with the same share.

    Older versions tell it for images that the last one lacks, as after a half-finished upload.
    """
    if not listed.validation:
        return {}
    try:
        last = Dataset.open(workspace, name)
        earlier = _made_splits(last.folder, [last.manifest])
    except InputError:  # there is none, or this ingest is to repair it
        return {}
    if last.manifest.validation is not None:
        if last.manifest.validation != listed.validation:
            return {}
        if any(s.split in MADE_SPLITS and s.id not in earlier for s in listed.listing.samples):
            alike = [m for m in manifests_by_age(last.folder) if m.validation == listed.validation]
            with suppress(InputError):  # an older shard is damaged
                return _made_splits(last.folder, alike) | earlier
        return earlier
    # A manifest without the share is from a scenelab that drew by name alone.
    drawn = hold_out(
        [
            replace(s, split="train", group=None)
            for s in listed.listing.samples
            if s.split in ("train", "val")
        ],
        listed.validation,
    )
    return earlier if all(earlier.get(s.id, s.split) == s.split for s in drawn) else {}


def _made_splits(folder: Location, manifests: list[Manifest]) -> dict[str, str]:
    """Returns each image's made split, by the last of these manifests that has it."""
    shards = [(s.file, split) for m in manifests for split in MADE_SPLITS for s in m.splits.get(split, [])]
    ids = {file: read_ids(folder / "shards" / file) for file in {file for file, _ in shards}}
    return {id: split for file, split in shards for id in ids[file]}


def _pack(task: _Task, classes: int, shards: Location, staging: Path, source: Path) -> Packed:
    return pack(task.samples, classes, shards, staging, task.known, source, task.just_read)


def _known_samples(folder: Location) -> dict[str, dict[str, Known]]:
    with suppress(InputError):  # without it, every file is read
        if (known := KnownSamples.read(folder / "files.json")).code == code_version():
            return known.splits
    return {}


def _remember(folder: Location, before: dict[str, dict[str, Known]], packed: list[Packed]) -> None:
    if (now := _by_split(packed)) != before:
        KnownSamples(code=code_version(), splits=now).write(folder / "files.json")


def _refusal(errors: list[Finding], can_skip: bool) -> InputError:
    first, *others = [case for error in errors for case in error.cases]
    fix = first.fix
    if others:
        listed = "".join(f"\n  {case.file}" for case in others[:5]) + ("\n  …" if len(others) > 5 else "")
        fix += f"\nOther bad files ({len(others)}), which `scenelab check` explains:{listed}"
    if can_skip:
        fix += "\nWith --skip-bad, the good files are stored without them."
    return InputError(first.file, first.cause, fix)
