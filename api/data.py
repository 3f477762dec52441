"""Checking, storing and auditing labelled images."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    Containing,
    Settings,
    checked_draft_format,
    listed,
    resources,
    source_options,
    training_resources,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.api.training import load_recipe
from scenelab.models.errors import InputError
from scenelab.pipeline.predict.drafts.base import DraftFormat
from scenelab.pipeline.recipe import Engine, Recipe

if TYPE_CHECKING:
    from scenelab.pipeline.ingest.check import CheckResult
    from scenelab.pipeline.ingest.stage import IngestResult
    from scenelab.pipeline.ingest.stats import StatsResult
    from scenelab.pipeline.labels.audit.stage import AuditResult


def check(
    source: str | Path,
    *,
    format: str | None = None,
    dataset_yaml: str | Path | None = None,
    categories: str | Iterable[str] = (),
    containing: Containing | None = None,
    engine: Engine = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> CheckResult:
    """Finds every problem in a folder, archive or URI of labelled images, and draws the labels on a page.

    Bad files raise nothing: they are the result's `errors`.
    """
    with call(workspace, progress) as this:
        from scenelab.pipeline.ingest.check import check

        options = source_options(format, dataset_yaml, categories, containing)
        return check(this.context(resources(engine)), source, options)


def ingest(
    source: str | Path,
    name: str | None = None,
    *,
    format: str | None = None,
    dataset_yaml: str | Path | None = None,
    categories: str | Iterable[str] = (),
    containing: Containing | None = None,
    skip_bad: bool = False,
    engine: Engine = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> IngestResult:
    """Stores labelled images as a version of the data set `name`, which is by default the source's."""
    with call(workspace, progress) as this:
        from scenelab.pipeline.fetch.sources import source_name
        from scenelab.pipeline.ingest.stage import ingest

        name = source_name(str(source)) if name is None else name
        options = source_options(format, dataset_yaml, categories, containing, skip_bad)
        return ingest(this.context(resources(engine)), source, name, options)


def stats(
    data: str,
    *,
    splits: str | Iterable[str] = "train",
    engine: Engine = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> StatsResult:
    """The class frequencies of an ingested data set, the threshold η and the rare-class weights."""
    with call(workspace, progress) as this:
        from scenelab.pipeline.ingest.stats import stats

        dataset = this.dataset(data)
        return stats(this.context(resources(engine)), dataset, listed(splits) or ["train"])


def audit(
    data: str,
    *,
    splits: str | Iterable[str] = (),
    top: int = 30,
    format: DraftFormat | None = None,
    out: str | Path = ".",
    recipe: str | Path | Recipe = "quick",
    settings: Settings = (),
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> AuditResult:
    """Ranks an ingested data set's images by how surely their labels are wrong. A page shows the `top`.

    With a `format`, those also go to the folder `out` as drafts. `recipe` gives the backbone and its scale.
    """
    if type(top) is not int or top < 1:
        raise InputError("top", f"it cannot be {top!r}.", "give a whole number from 1.")
    with call(workspace, progress) as this:
        loaded, format = load_recipe(recipe, settings, engine=engine), checked_draft_format(format)
        dataset = this.dataset(data)
        load_torch()
        from scenelab.pipeline.labels.audit.stage import AuditOptions, audit

        options = AuditOptions(listed(splits), top, format, out)
        return audit(this.context(training_resources(loaded, None)), dataset, loaded, options)
