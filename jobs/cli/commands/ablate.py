"""`scenelab ablate`."""

from typing import Annotated

from typer import Argument, Exit, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command
from scenelab.jobs.studies.file import BUILT_IN


def ablate(
    study: Annotated[str, Argument(metavar="STUDY", help=f"A YAML file, or one of {', '.join(BUILT_IN)}.")],
    datasets: Annotated[
        list[str], Option("--data", metavar="DATASET", help=f"{options.DATASET_HELP} Repeatable.")
    ],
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
    split: options.ComparedSplitOption = None,
    keep_seen: options.KeepSeenOption = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the study, and list its runs.")] = False,
    workers: Annotated[
        int | None, Option("--workers", min=1, metavar="N", help="Worker processes of each run. Default: 1.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.RecipeEngineOption = None,
) -> None:
    """Train a study's variants, and write their comparison. Repeat the command to resume."""
    data = datasets if len(datasets) > 1 else datasets[0]
    with command(workspace, "ablate") as (place, terminal):
        if dry_run:
            runs = api.plan_study(
                study,
                data,
                settings=overrides or (),
                recipe=recipe,
                only=only or (),
                seeds=seeds or (),
                split=split,
                keep_seen=keep_seen,
                workspace=place,
                progress=terminal.progress,
            )
            return terminal.show(runs, json)
        result = api.ablate(
            study,
            data,
            settings=overrides or (),
            recipe=recipe,
            only=only or (),
            seeds=seeds or (),
            split=split,
            keep_seen=keep_seen,
            workers=workers,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
    studies = getattr(result, "studies", [result])
    raise Exit(1 if any(variant.status == "failed" for each in studies for variant in each.variants) else 0)
