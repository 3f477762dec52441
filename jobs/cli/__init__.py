"""The command line, which is built from the table in `commands.py`."""

import atexit
import gc
from typing import Annotated

import typer

from scenelab import api
from scenelab.jobs.cli.commands import COMMANDS, GROUPS
from scenelab.jobs.cli.repeats import StrictCommand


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
    gc.set_threshold(10_000, 100)
    atexit.register(gc.freeze)
    app(prog_name="scenelab")
