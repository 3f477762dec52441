"""The commands that compare: ablate and compare."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from scenelab.jobs import options
from scenelab.jobs.studies.file import BUILT_IN
from scenelab.jobs.terminal import Terminal, command

if TYPE_CHECKING:
    from scenelab.pipeline.compare import ComparisonResult

app = Typer()

SplitOption = Annotated[
    str | None,
    Option("--split", metavar="SPLIT", help="The split to compare on. Default: test, or else val."),
]


@app.command()
def ablate(
    study: Annotated[str, Argument(metavar="STUDY", help=f"A YAML file, or one of {', '.join(BUILT_IN)}.")],
    data: options.DatasetOption,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="[VARIANT:]KEY=VALUE",
            help="Change a recipe key in every variant, or in those that match. Repeatable.",
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option("--recipe", metavar="RECIPE", help="Use this in place of the study's own recipe.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="VARIANT", help="Train only these; * is a wildcard. Repeatable.")
    ] = None,
    seeds: Annotated[
        list[int] | None,
        Option("--seed", min=0, metavar="N", help="In place of the study's seeds. Repeatable."),
    ] = None,
    split: SplitOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the study, and list its runs.")] = False,
    workers: Annotated[
        int | None, Option("--workers", min=1, metavar="N", help="Worker processes of each run. Default: 1.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Train a study's variants, and write their comparison. Repeat the command to resume."""
    with command(workspace, "ablate") as (place, terminal):
        from scenelab.jobs.studies.plan import load_study
        from scenelab.pipeline.datasets import Dataset
        from scenelab.pipeline.reports.tables import Cell, Table

        planned, dataset = (
            load_study(study, overrides or (), recipe, only or (), seeds or ()),
            Dataset.open(place, data),
        )
        from scenelab.jobs.ablate import ablate, list_runs

        if dry_run:
            runs = list_runs(place, planned, dataset, split)
            if json:
                return terminal.json({"runs": [run.model_dump() for run in runs]})
            rows: list[list[Cell]] = [
                [run.variant, run.seed, run.epochs, run.state, run.name] for run in runs
            ]
            return terminal.table(Table(["variant", "seed", "epochs", "state", "run"], [rows]))

        def on_progress(done: int, total: int, detail: str) -> None:
            terminal.progress("Study", done, total, f"{done / total:.0%}  {detail}")

        result = ablate(place, planned, dataset, split, workers, on_progress)
        if json:
            terminal.json(result.model_dump())
        else:
            _print_comparison(terminal, result)
            terminal.out.print(f"MLflow: {result.mlflow_run_id}")
    raise Exit(1 if any(variant.status == "failed" for variant in result.variants) else 0)


@app.command()
def compare(
    models: Annotated[
        list[str],
        Argument(metavar="RUN...", help="Finished runs, or other models. The first is the baseline."),
    ],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATASET", help="An ingested data set. Default: the first run's own."),
    ] = None,
    split: SplitOption = None,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Write the comparison of any finished runs."""
    with command(workspace, "compare") as (place, terminal):
        from scenelab.pipeline.compare import compare_models
        from scenelab.pipeline.datasets import Dataset

        dataset = Dataset.open(place, data) if data else None
        result = compare_models(place, models, dataset, split, workers, terminal.on_image)
        if json:
            return terminal.json(result.model_dump())
        _print_comparison(terminal, result)


def _print_comparison(terminal: Terminal, result: "ComparisonResult") -> None:
    terminal.out.print(f"On {result.split} of {result.dataset}, in percent")
    for table in result.tables:
        terminal.table(table)
    if len(result.tables) > 1:
        terminal.out.print("A star marks an interval that does not hold zero.")
    for variant in result.variants:
        if variant.cause:
            terminal.out.print(f"{variant.name} ({variant.status}): {variant.cause}")
    terminal.out.print(f"Page:   {result.page}")
