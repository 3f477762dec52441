"""`scenelab retrain`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from typer import Exit, Option

from scenelab import api
from scenelab.api.registry import retraining_recipe
from scenelab.api.terminal import Terminal
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command
from scenelab.jobs.retrain.attempts import HELD_STATUS
from scenelab.jobs.retrain.webhook import VARIABLE, webhook_address
from scenelab.models.errors import InputError


def _share(help: str) -> Any:
    return Option(min=0, max=1, metavar="FRACTION", help=help)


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
        float | None,
        Option(
            min=0,
            max=0.999,
            metavar="FRACTION",
            help="The gain to exceed with 95% confidence. Default: 5% of the champion's error.",
        ),
    ] = None,
    max_class_drop: Annotated[
        float, Option(min=0, max=1, metavar="FRACTION", help="The most that any class may lose.")
    ] = 0.05,
    min_class_images: Annotated[
        int,
        Option(min=0, metavar="N", help="Hold if fewer images of the contest show a class of the champion."),
    ] = 3,
    max_lost_images: Annotated[float, _share("Hold if more of a split's images are gone.")] = 0.2,
    max_lost_class: Annotated[
        float, _share("Hold if more of a class's pixels, or of the champion's IoU in it, are lost.")
    ] = 0.5,
    max_relabelled: Annotated[
        float, _share("Hold if more pixels are relabelled, or the champion loses more of its mean IoU.")
    ] = 0.1,
    quiet_minutes: Annotated[
        float, Option(min=0, metavar="MINUTES", help="Hold if a file of the source has changed this lately.")
    ] = 0,
    accept_data: Annotated[
        bool, Option("--accept-data", help="The data is as intended: make it the reference.")
    ] = False,
    warm_start: Annotated[
        bool, Option("--warm-start/--afresh", help="Start the challenger from the champion's weights.")
    ] = True,
    student: Annotated[
        str | None,
        Option(
            metavar="RECIPE",
            help="Distil the challenger with this recipe, such as student. --recipe teaches.",
        ),
    ] = None,
    notify: Annotated[
        str | None,
        Option(
            metavar="URL", help="Post each outcome and failure to this webhook. Default: SCENELAB_NOTIFY."
        ),
    ] = None,
    max_hours: Annotated[
        float, Option(min=0.001, max=8760, metavar="HOURS", help="With --cron, stop a try after this time.")
    ] = 48,
    retries: Annotated[
        int, Option(min=0, metavar="N", help="With --cron, further tries after a failure.")
    ] = 2,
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
            from scenelab.jobs.retrain.schedule import Schedule

            retraining_recipe(data, model, recipe, overrides or (), engine)
            if student is not None:
                api.load_recipe(student)
            if accept_data:
                raise InputError(
                    "--accept-data", "on a schedule it would pass all data.", "give it once, without --cron."
                )
            webhook = webhook_address(notify)
            return Schedule(
                place.model(model), cron, max_hours, retries, webhook, _once(terminal, webhook)
            ).keep()
        result = api.retrain(
            data,
            model,
            recipe=recipe,
            settings=overrides or (),
            metric=metric,
            margin=margin,
            max_class_drop=max_class_drop,
            min_class_images=min_class_images,
            max_lost_images=max_lost_images,
            max_lost_class=max_lost_class,
            max_relabelled=max_relabelled,
            quiet_minutes=quiet_minutes,
            accept_data=accept_data,
            warm_start=warm_start,
            student=student,
            notify=notify,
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
    if result.outcome == "held":
        raise Exit(HELD_STATUS)


def _once(terminal: Terminal, webhook: str | None) -> Callable[[float], None]:
    """This very command without its --cron, and with the webhook out of other users' sight."""
    from scenelab.jobs.retrain.cron import run_command

    given = sys.argv[1:]
    words = [
        word
        for before, word in zip(["", *given], given, strict=False)
        if not {"--cron", "--notify"} & {before, word.partition("=")[0]}
    ]
    streams = terminal.out.file.fileno(), terminal.err.file.fileno()
    return partial(run_command, words, *streams, environment={VARIABLE: webhook or ""})
