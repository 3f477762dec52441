"""The commands that move the alias `champion`: retrain, promote and rollback."""

import signal
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from scenelab.jobs import options
from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.terminal import Terminal, command

if TYPE_CHECKING:
    from scenelab.jobs.retrain import RetrainResult

app = Typer()

MODEL_HELP = "The registered model, whose best version is models:/NAME@champion."
ModelOption = Annotated[str, Option("--model", metavar="NAME", help=MODEL_HELP)]


@app.command()
def retrain(
    data: Annotated[str, Option(metavar="SOURCE", help=options.SOURCE_HELP)],
    model: ModelOption,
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
) -> None:
    """Train a challenger if the data or the recipe has changed, and promote it if it is better."""
    with command(workspace, "retrain") as (place, terminal):
        from scenelab.pipeline.promotion.rule import Rule, validation_split
        from scenelab.pipeline.sources import check_exists
        from scenelab.pipeline.workspace import checked_model_name

        settings = load_recipe(recipe or options.default_recipe(data), overrides or ())
        validation_split(settings)
        checked_model_name(model)
        check_exists(data)
        if cron is not None:
            return _keep_schedule(cron, terminal)
        from scenelab.jobs.retrain import retrain
        from scenelab.pipeline.formats.base import Selection

        rule = Rule(metric=metric, margin=margin, max_class_drop=max_class_drop)
        chosen = Selection(tuple(categories or ()), containing)
        result = retrain(
            place,
            data,
            model,
            settings,
            rule,
            workers,
            terminal.on_step,
            format,
            chosen,
            dataset_yaml,
            skip_bad,
        )
        _print(terminal, model, result, json)


@app.command()
def promote(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run's name.")],
    model: ModelOption,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Make a run the champion, with no contest."""
    with command(workspace, "promote") as (place, terminal):
        from scenelab.jobs.retrain import promote

        _print(terminal, model, promote(place, run, model), json)


@app.command()
def rollback(
    model: Annotated[str, Argument(metavar="NAME", help=MODEL_HELP)],
    to: Annotated[
        int | None, Option(min=1, metavar="VERSION", help="Default: the one that the champion replaced.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Make an earlier version the champion again."""
    with command(workspace, "rollback") as (place, terminal):
        from scenelab.jobs.retrain import roll_back

        _print(terminal, model, roll_back(place, model, to), json)


def _keep_schedule(expression: str, terminal: Terminal) -> None:
    """Each tick is this very command, without its --cron."""
    from scenelab.jobs.cron import run_command, run_on_schedule

    given = sys.argv[1:]
    once = [
        word
        for before, word in zip(["", *given], given, strict=False)
        if "--cron" not in (before, word.partition("=")[0])
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_on_schedule(
        expression, partial(run_command, once, terminal.out.file.fileno(), terminal.err.file.fileno())
    )


def _print(terminal: Terminal, model: str, result: "RetrainResult", json: bool) -> None:
    if json:
        return terminal.json(result.model_dump())
    if result.drift:
        terminal.table(result.drift.table())
    terminal.out.print(f"{result.outcome.capitalize()}: {result.reason}")
    if result.run:
        terminal.out.print(f"Run:      {result.run}")
    terminal.out.print(f"Champion: version {result.champion}, as models:/{model}@champion")
