"""The table of commands, and the handlers of those that do more than call the API and show its result.

A new command is a function of `scenelab.api` and a line in `COMMANDS`.
A handler returns the exit status, and its docstring is added to the command's help.
"""

import sys
import time
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from scenelab import api
from scenelab.api import options
from scenelab.api.declarations import Argument, Option
from scenelab.api.recipes import recipe_for_source, stored_fold_recipe
from scenelab.api.registry import retraining_recipe
from scenelab.api.terminal import Terminal
from scenelab.api.training import FOLDS
from scenelab.jobs.cli import cluster
from scenelab.jobs.cli.from_signature import ApiCommand, Command
from scenelab.jobs.cli.output import logged_command
from scenelab.jobs.recipes import BUILT_IN, recipe_yaml
from scenelab.models.errors import InputError


def run(terminal: Terminal, folds: Annotated[int | None, Field(ge=2), FOLDS] = None, **given: Any) -> None:
    if folds is None:
        terminal.show(api.run(**given))
        return
    if given["unlabelled"]:
        raise InputError("--folds", "it does not go with --unlabelled.", "leave one of them out.")
    recipe = given["recipe"] or stored_fold_recipe(**_only(given, "workspace name settings"))
    loaded = recipe_for_source(recipe=recipe, **_only(given, "source settings engine"))
    reading = _only(given, "source format dataset_yaml categories containing skip_bad workspace progress")
    stored = api.ingest(engine=loaded.execution.engine, **reading)
    training = _only(given, "name workers workspace progress")
    terminal.show(api.cross_validate(f"{stored.dataset}@{stored.version}", folds, recipe=loaded, **training))


def check(terminal: Terminal, **given: Any) -> int:
    """Exits with 2 if it finds errors."""
    result = api.check(**given)
    terminal.show(result)
    return 2 if result.errors else 0


def serve(terminal: Terminal, **given: Any) -> None:
    """Ctrl-C ends it."""
    with api.serve(**given) as server:
        terminal.show(server)
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)  # a signal that reaches another thread would not end a longer wait


def ablate(
    terminal: Terminal,
    dry_run: Annotated[bool, Option("Check the study, and list its runs.")] = False,
    **given: Any,
) -> int:
    """Exits with 1 if a variant fails."""
    if len(given["data"]) == 1:
        given["data"] = given["data"][0]
    if dry_run:
        del given["workers"], given["engine"]
        terminal.show(api.plan_study(**given))
        return 0
    result = api.ablate(**given)
    terminal.show(result)
    studies = getattr(result, "studies", [result])
    return 1 if any(variant.status == "failed" for study in studies for variant in study.variants) else 0


def retrain(
    terminal: Terminal,
    cron: Annotated[
        str | None, Option("Keep running, and retrain at these times: '0 3 * * MON'.", "EXPR")
    ] = None,
    max_hours: Annotated[
        float, Field(ge=0.001, le=8760), Option("With --cron, stop a try after this time.", "HOURS")
    ] = 48,
    retries: Annotated[int, Field(ge=0), Option("With --cron, further tries after a failure.", "N")] = 2,
    **given: Any,
) -> int:
    """Exits with 3 if it is held."""
    from scenelab.jobs.retrain.attempts import HELD_STATUS

    if cron is not None:
        _retrain_on_schedule(terminal, cron, max_hours, retries, given)
        return 0
    result = api.retrain(**given)
    terminal.show(result)
    return HELD_STATUS if result.outcome == "held" else 0


def _retrain_on_schedule(
    terminal: Terminal, cron: str, max_hours: float, retries: int, given: dict[str, Any]
) -> None:
    """Checks the arguments now, and at each time runs this same command without its --cron."""
    from scenelab.jobs.retrain.cron import run_command
    from scenelab.jobs.retrain.schedule import Schedule
    from scenelab.jobs.retrain.webhook import VARIABLE, webhook_address

    retraining_recipe(**_only(given, "source model recipe settings engine"))
    if given["student"] is not None:
        api.load_recipe(given["student"])
    if given["accept_data"]:
        raise InputError(
            "--accept-data", "on a schedule it would pass all data.", "give it once, without --cron."
        )
    # The webhook's address goes into the environment, where other users cannot see it.
    webhook = webhook_address(given["notify"])
    words = _without_options(sys.argv[1:], {"--cron", "--notify"})
    streams = terminal.out.file.fileno(), terminal.err.file.fileno()
    retrain_once = partial(run_command, words, *streams, environment={VARIABLE: webhook or ""})
    Schedule(given["workspace"].model(given["model"]), cron, max_hours, retries, webhook, retrain_once).keep()


def status(terminal: Terminal, **given: Any) -> int:
    """Exits with 1 if it failed, 3 if it is held and 4 if it is overdue."""
    result = api.status(**given)
    terminal.show(result)
    return result.exit_status


def verify(terminal: Terminal, **given: Any) -> int:
    """Exits with 1 if any is damaged."""
    result = api.verify(**given)
    terminal.show(result)
    return 0 if result.is_sound else 1


def doctor(terminal: Terminal, **given: Any) -> int:
    """Exits with 1 if not."""
    result = api.doctor(**given)
    terminal.show(result)
    return 0 if result.is_healthy else 1


def recipe(
    recipe: Annotated[
        str, Argument(f"A YAML file, or one of {', '.join(sorted(BUILT_IN))}.", "[RECIPE]")
    ] = "default",
    settings: options.Settings = (),
    workspace: options.WorkspaceLocation = None,
) -> None:
    """Prints a recipe with every key, as a start for yours."""
    print(recipe_yaml(api.load_recipe(recipe, settings)), end="")


def ui(
    port: Annotated[int, Field(ge=1, le=65535), Option("The port, on 127.0.0.1 only.", "N")] = 5000,
    browser: Annotated[bool, Option("Open a browser.")] = True,
    workspace: options.WorkspaceLocation = None,
) -> None:
    """Opens MLflow's web interface on the workspace's runs."""
    from scenelab.pipeline.tracking.ui import serve

    with logged_command(workspace, "ui") as (opened, _):
        serve(opened, port, browser)


def _only(given: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: given[name] for name in names.split()}


def _without_options(words: list[str], flags: set[str]) -> list[str]:
    """Drops each of the `flags` with its value, be that the next word or after an equals sign."""
    return [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in flags and word.partition("=")[0] not in flags
    ]


COMMANDS: dict[str, Command] = {
    "run": ApiCommand(api.run, run),
    "check": ApiCommand(api.check, check),
    "ingest": ApiCommand(api.ingest),
    "stats": ApiCommand(api.stats),
    "audit": ApiCommand(api.audit),
    "train": ApiCommand(api.train),
    "distill": ApiCommand(api.distill),
    "evaluate": ApiCommand(api.evaluate),
    "threshold": ApiCommand(api.threshold),
    "predict": ApiCommand(api.predict),
    "export": ApiCommand(api.export),
    "serve": ApiCommand(api.serve, serve),
    "potentials show": ApiCommand(api.show_potentials),
    "potentials fit": ApiCommand(api.fit_potential),
    "ablate": ApiCommand(api.ablate, ablate),
    "compare": ApiCommand(api.compare),
    "retrain": ApiCommand(api.retrain, retrain),
    "promote": ApiCommand(api.promote),
    "rollback": ApiCommand(api.rollback),
    "restore": ApiCommand(api.restore),
    "status": ApiCommand(api.status, status),
    "deployment": Command(cluster.deployment),
    "submit": Command(cluster.submit),
    "job status": Command(cluster.status),
    "job logs": Command(cluster.logs),
    "job stop": Command(cluster.stop),
    "list": ApiCommand(api.inventory),
    "du": ApiCommand(api.du),
    "rm": ApiCommand(api.rm),
    "gc": ApiCommand(api.gc),
    "verify": ApiCommand(api.verify, verify),
    "doctor": ApiCommand(api.doctor, doctor),
    "recipe": Command(recipe),
    "ui": Command(ui),
}
GROUPS = {"job": "Looks at submitted jobs, or stops one.", "potentials": "Looks at a CRF's potentials."}
