"""The commands that look at data: check, ingest and stats."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from scenelab.jobs import options
from scenelab.jobs.terminal import command

app = Typer()


@app.command()
def check(
    source: options.SourceArgument,
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Find every problem in labelled images, and draw the labels."""
    with command(workspace, "check") as (place, terminal):
        from scenelab.pipeline.check import check
        from scenelab.pipeline.formats.base import Selection

        result = check(place, source, format, Selection(tuple(categories or ()), containing), dataset_yaml)
        if json:
            terminal.json(result.model_dump())
        else:
            for finding in (*result.errors, *result.warnings):
                terminal.out.print(f"{'Error' if finding.is_error else 'Warning'}: {finding.text()}\n")
            errors, warnings = (sum(f.count for f in found) for found in (result.errors, result.warnings))
            terminal.out.print(f"Layout: {result.format}, {len(result.classes)} classes")
            terminal.out.print(f"Good:   {_sizes(result.splits) or 'no images'}")
            terminal.out.print(f"Found:  errors {errors}, warnings {warnings}\nPage:   {result.page}")
    raise Exit(2 if result.errors else 0)


@app.command()
def ingest(
    source: options.SourceArgument,
    name: Annotated[str, Option(metavar="DATASET", help="The name to store it under.")],
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    skip_bad: options.SkipBadOption = False,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Store labelled images as a version of a data set."""
    with command(workspace, "ingest") as (place, terminal):
        from scenelab.pipeline.formats.base import Selection
        from scenelab.pipeline.ingest import ingest

        chosen = Selection(tuple(categories or ()), containing)
        result = ingest(place, source, name, format, chosen, dataset_yaml, skip_bad)
        if json:
            return terminal.json(result.model_dump())
        sizes = _sizes(result.splits)
        terminal.out.print(
            f"{result.dataset}@{result.version}: {len(result.classes)} classes; images: {sizes}"
        )


@app.command()
def stats(
    dataset: Annotated[str, Argument(metavar="DATASET", help=options.DATASET_HELP)],
    splits: Annotated[
        list[str] | None, Option("--split", metavar="SPLIT", help="Repeatable. Default: train.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Class frequencies, the threshold η and the rare-class weights."""
    with command(workspace, "stats") as (place, terminal):
        from scenelab.pipeline.cluster import check_shared
        from scenelab.pipeline.datasets import Dataset
        from scenelab.pipeline.reports.class_table import weight_table
        from scenelab.pipeline.stats import class_statistics, has_counts, warn_of_absent_classes, write_chart

        opened, splits = Dataset.open(place, dataset), splits or ["train"]
        opened.images(splits)
        if not has_counts(opened, splits):
            check_shared(place)
        statistics = class_statistics(opened, splits)
        warn_of_absent_classes(statistics)
        chart = write_chart(opened, splits, statistics)
        if json:
            return terminal.json(statistics.model_dump() | {"chart": str(chart)})
        terminal.table(weight_table(statistics))
        terminal.out.print(f"η = {statistics.eta:g}\nChart: {chart}")


def _sizes(splits: dict[str, int]) -> str:
    return ", ".join(f"{split} {images}" for split, images in splits.items())
