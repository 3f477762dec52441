"""The command line. A new command is a function of `scenelab.api` and a line in `COMMANDS`."""

import atexit
import gc
from typing import Annotated

import typer

from scenelab import api
from scenelab.jobs.cli import cluster, handlers
from scenelab.jobs.cli.command import ApiCommand, Command
from scenelab.jobs.cli.repeats import StrictCommand

COMMANDS: dict[str, Command] = {
    "run": ApiCommand(api.run, handlers.run),
    "check": ApiCommand(api.check, handlers.check),
    "ingest": ApiCommand(api.ingest),
    "stats": ApiCommand(api.stats),
    "audit": ApiCommand(api.audit),
    "train": ApiCommand(api.train),
    "distill": ApiCommand(api.distill),
    "evaluate": ApiCommand(api.evaluate),
    "predict": ApiCommand(api.predict),
    "export": ApiCommand(api.export),
    "serve": ApiCommand(api.serve, handlers.serve),
    "potentials show": ApiCommand(api.show_potentials),
    "potentials fit": ApiCommand(api.fit_potential),
    "ablate": ApiCommand(api.ablate, handlers.ablate),
    "compare": ApiCommand(api.compare),
    "retrain": ApiCommand(api.retrain, handlers.retrain),
    "promote": ApiCommand(api.promote),
    "rollback": ApiCommand(api.rollback),
    "restore": ApiCommand(api.restore),
    "status": ApiCommand(api.status, handlers.status),
    "submit": Command(cluster.submit),
    "job status": Command(cluster.status),
    "job logs": Command(cluster.logs),
    "job stop": Command(cluster.stop),
    "list": ApiCommand(api.inventory),
    "du": ApiCommand(api.du),
    "rm": ApiCommand(api.rm),
    "gc": ApiCommand(api.gc),
    "verify": ApiCommand(api.verify, handlers.verify),
    "doctor": ApiCommand(api.doctor, handlers.doctor),
    "recipe": Command(handlers.recipe),
    "ui": Command(handlers.ui),
}
GROUPS = {"job": "Looks at submitted jobs, or stops one.", "potentials": "Looks at a CRF's potentials."}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"scenelab {api.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turns labelled images into a scene-labeling model and its per-class tables."""


def _build_app() -> typer.Typer:
    root = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    groups = {"": root}
    for name, summary in GROUPS.items():
        groups[name] = typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)
        root.add_typer(groups[name], name=name)
    for words, command in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        first_sentence = command.help().partition(". ")[0].removesuffix(".") + "."
        register = groups[group].command(
            name, cls=StrictCommand, help=command.help(), short_help=first_sentence
        )
        register(command.for_typer())
    return root


app = _build_app()


def main() -> None:
    # Python would search the many objects of the imports for garbage, again and again, and once more at exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    app(prog_name="scenelab")
