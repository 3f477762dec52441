"""Checking, storing and auditing labelled images."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scenelab.api import options
from scenelab.api.declarations import Option, checked
from scenelab.api.recipes import load_recipe
from scenelab.api.session import load_torch, open_session
from scenelab.pipeline.compute.resources import Resources

if TYPE_CHECKING:
    from scenelab.api import results
    from scenelab.pipeline.ingest.options import SourceOptions


@checked
def check(
    source: options.SourceArgument,
    *,
    format: options.Layout = None,
    dataset_yaml: options.DatasetYaml = None,
    categories: options.Categories = (),
    containing: options.Containing = None,
    engine: options.Engine = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.CheckResult":
    """Finds every problem in labelled images, and draws the labels on a page.

    Bad files raise nothing: they are the result's `errors`.
    """
    with open_session(workspace, progress) as session:
        from scenelab.pipeline.ingest.check import check

        reading = source_options(format, dataset_yaml, categories, containing)
        return check(session.context(Resources(engine)), source, reading)


@checked
def ingest(
    source: options.SourceArgument,
    name: Annotated[str | None, Option("The data set's name. Default: the source's.", "DATASET")] = None,
    *,
    format: options.Layout = None,
    dataset_yaml: options.DatasetYaml = None,
    categories: options.Categories = (),
    containing: options.Containing = None,
    skip_bad: options.SkipBad = False,
    engine: options.Engine = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.IngestResult":
    """Stores labelled images as a version of a data set."""
    with open_session(workspace, progress) as session:
        from scenelab.pipeline.fetch.sources import source_name
        from scenelab.pipeline.ingest.stage import ingest

        name = source_name(str(source)) if name is None else name
        reading = source_options(format, dataset_yaml, categories, containing, skip_bad)
        return ingest(session.context(Resources(engine)), source, name, reading)


@checked
def stats(
    data: options.DatasetArgument,
    *,
    splits: Annotated[
        str | Iterable[str], options.LISTED, Option("Count this split.", "SPLIT", "--split")
    ] = "train",
    engine: options.Engine = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.StatsResult":
    """Charts the class frequencies, the rare-class threshold η and the weights."""
    with open_session(workspace, progress) as session:
        from scenelab.pipeline.ingest.stats import stats

        dataset = session.dataset(data)
        return stats(session.context(Resources(engine)), dataset, options.listed(splits) or ["train"])


@checked
def audit(
    data: options.DatasetArgument,
    *,
    splits: Annotated[
        str | Iterable[str], options.LISTED, Option("Audit this split. Default: all.", "SPLIT", "--split")
    ] = (),
    top: Annotated[int, Field(ge=1), Option("The images to show, and to write drafts of.", "N")] = 30,
    format: options.Drafts = None,
    out: Annotated[str | Path, Option("Where to write drafts-FORMAT/.", "FOLDER")] = ".",
    recipe: Annotated[
        options.RecipeReference, Option("The recipe whose backbone and scale give the features.", "RECIPE")
    ] = "quick",
    settings: options.Settings = (),
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.AuditResult":
    """Ranks the images by how surely their labels are wrong. It changes no label."""
    with open_session(workspace, progress) as session:
        loaded = load_recipe(recipe, settings, engine=engine)
        context = session.context(Resources.of(loaded.execution))
        dataset = session.dataset(data)
        load_torch()
        from scenelab.pipeline.labels.audit.stage import AuditOptions, audit

        return audit(context, dataset, loaded, AuditOptions(list(splits), top, format, out))


def source_options(
    format: options.Layout,
    dataset_yaml: options.DatasetYaml,
    categories: options.Categories,
    containing: options.Containing,
    skip_bad: options.SkipBad = False,
) -> "SourceOptions":
    """Gathers the arguments that say how a source is read."""
    from scenelab.pipeline.formats.base import Selection
    from scenelab.pipeline.ingest.options import SourceOptions

    description = None if dataset_yaml is None else Path(dataset_yaml).expanduser()
    return SourceOptions(format, Selection(tuple(categories), containing), description, skip_bad)
