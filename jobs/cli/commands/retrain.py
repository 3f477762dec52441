"""`scenelab retrain`."""

import sys
from functools import partial
from typing import Annotated, Literal

from typer import Option

from scenelab import api
from scenelab.api.registry import retraining_recipe
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command
from scenelab.jobs.terminal import Terminal


def retrain(
    data: Annotated[str, Option(metavar="SOURCE", help=options.SOURCE_HELP)],
    model: options.RegisteredModelOption,
    recipe: options.SourceRecipeOption = None,
    overrides: options.SetOption = None,
    cron: Annotated[
        str | None, Option(metavar="EXPR", help="Keep running, and retrain at these times: '0 3 * * MON'.")
    ] = None,
    metric: Annotated[
        Literal["mean_iou", "class_accuracy", "global_accuracy"],
        Option(help="What the challenger must win in."),
    ] = "mean_iou",
    margin: Annotated[
        float, Option(min=0, max=0.999, metavar="FRACTION", help="The gain to exceed with 95% confidence.")
    ] = 0.002,
    max_class_drop: Annotated[
        float, Option(min=0, max=1, metavar="FRACTION", help="The most that any class may lose.")
    ] = 0.05,
    workers: options.TrainingWorkersOption = None,
    format: options.FormatOption = None,
    dataset_yaml: options.DatasetYamlOption = None,
    skip_bad: options.SkipBadOption = False,
    categories: options.CategoryOption = None,
    containing: options.ContainingOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    engine: options.RecipeEngineOption = None,
) -> None:
    """Train a challenger if the data or the recipe has changed, and promote it if it is better."""
    with command(workspace, "retrain") as (place, terminal):
        if cron is not None:
            retraining_recipe(data, model, recipe, overrides or (), engine)
            return _keep_schedule(cron, terminal)
        result = api.retrain(
            data,
            model,
            recipe=recipe,
            settings=overrides or (),
            metric=metric,
            margin=margin,
            max_class_drop=max_class_drop,
            workers=workers,
            format=format,
            dataset_yaml=dataset_yaml,
            categories=categories or (),
            containing=containing,
            skip_bad=skip_bad,
            engine=engine,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)


def _keep_schedule(expression: str, terminal: Terminal) -> None:
    """Each retraining is this very command, without its --cron."""
    from scenelab.jobs.cron import run_command, run_on_schedule

    given = sys.argv[1:]
    once = [
        word
        for before, word in zip(["", *given], given, strict=False)
        if "--cron" not in (before, word.partition("=")[0])
    ]
    run_on_schedule(
        expression, partial(run_command, once, terminal.out.file.fileno(), terminal.err.file.fileno())
    )
