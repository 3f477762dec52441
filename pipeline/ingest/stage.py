"""The ingest stage: a source's files become a version of a data set."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Skipped
from scenelab.pipeline.fetch.sources import Opened, check_quiet, open_source
from scenelab.pipeline.formats.holdout import hold_out
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.ingest.contents import Contents, list_samples, settle
from scenelab.pipeline.ingest.findings import Finding, findings
from scenelab.pipeline.ingest.fingerprints import known_samples, remember_samples
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.ingest.sharding import ShardWriter, staging_for
from scenelab.pipeline.ingest.validation_split import earlier_splits
from scenelab.pipeline.ingest.versions import publish
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

LISTED_FILES = 5  # in the message that refuses a source


class IngestResult(Result):
    dataset: str
    version: str
    format: str
    classes: list[str]
    splits: dict[str, int]
    """The number of images in each."""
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
        open_source(workspace, str(source), options.keep_download, context.resources) as opened,
        in_use(folder),
        staging_for(workspace, folder) as staging,
    ):
        folders = [opened.folder, workspace.root]
        parallel = opened.executor(context, Files.labelled(opened.folder), folders).map
        listed = list_samples(opened.folder, parallel, options)
        samples = listed.listing.samples
        root = opened.shown(str(listed.root))
        log.info("Ingesting %s: %d images in the layout %s", root, len(samples), listed.format)

        known = known_samples(folder)
        classes = len(listed.listing.classes)
        writer = ShardWriter(parallel, classes, folder / "shards", staging, known, opened.folder)
        contents, unchanged = _write_shards(workspace, name, listed, writer)

        if options.quiet_since is not None:
            suffixes = {path.suffix for sample in samples for path in (sample.image, sample.label)}
            check_quiet(workspace, opened, suffixes, options.quiet_since)
        found = findings(contents, opened.shown)
        errors = [finding for finding in found if finding.is_error]
        _refuse_bad_files(errors, contents, options.skip_bad)

        writer.commit(contents.packed)
        if (stored := [entry for part in contents.packed for entry in part.known]) != known:
            remember_samples(folder, stored)
        if unchanged:
            log.info("New or changed images: %d. Unchanged: %d", len(samples) - unchanged, unchanged)
        for finding in found:
            log.warning("%s%s", "left out: " if finding.is_error else "", finding.text())
        skipped = _skipped_files(errors, opened)
        manifest = publish(folder, contents, skipped)
    return IngestResult(
        dataset=name,
        version=manifest.version,
        format=listed.format,
        classes=contents.classes,
        splits=Dataset(name, folder, manifest).sizes(),
        skipped=skipped,
    )


def _write_shards(
    workspace: Workspace, name: str, listed: Listed, writer: ShardWriter
) -> tuple[Contents, int]:
    """Returns the source's contents, and the number of samples that the last ingest had decoded.

    The final splits depend on the photos, so the samples are written in a guessed split first. Then only
    the shards that the guess got wrong are written again.
    """
    earlier = earlier_splits(workspace, name, listed)
    if earlier:  # so that unchanged images are looked for in the split in which they were stored
        listed = listed.changed(samples=hold_out(listed.listing.samples, listed.validation, earlier))
    guessed = writer.write(listed.listing.samples)
    contents = settle(workspace, listed, guessed, earlier)
    contents = replace(contents, packed=writer.write(contents.listed.listing.samples))
    return contents, sum(part.reused for part in guessed)


def _refuse_bad_files(errors: list[Finding], contents: Contents, skip_bad: bool) -> None:
    can_skip = bool(contents.summaries) and all(error.skippable for error in errors)
    if not errors or (skip_bad and can_skip):
        return
    first, *others = [case for error in errors for case in error.cases]
    lines = [first.fix]
    if others:
        lines.append(f"Other bad files ({len(others)}), which `scenelab check` explains:")
        lines += [f"  {case.file}" for case in others[:LISTED_FILES]]
    if len(others) > LISTED_FILES:
        lines.append("  …")
    if can_skip:
        lines.append("With --skip-bad, the good files are stored without them.")
    raise InputError(first.file, first.cause, "\n".join(lines))


def _skipped_files(errors: list[Finding], opened: Opened) -> list[Skipped]:
    prefix = opened.shown(str(opened.folder)) + os.sep
    cases = (case for error in errors for case in error.cases)
    return [Skipped(file=case.file.removeprefix(prefix), cause=case.cause) for case in cases]
