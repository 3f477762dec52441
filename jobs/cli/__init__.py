"""The command line. A new command is a file in `commands/` and an entry in `COMMANDS`."""

import atexit
import gc as garbage
from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

from scenelab import api
from scenelab.jobs.cli.commands import job, potentials
from scenelab.jobs.cli.commands.ablate import ablate
from scenelab.jobs.cli.commands.audit import audit
from scenelab.jobs.cli.commands.check import check
from scenelab.jobs.cli.commands.compare import compare
from scenelab.jobs.cli.commands.distill import distill
from scenelab.jobs.cli.commands.doctor import doctor
from scenelab.jobs.cli.commands.du import du
from scenelab.jobs.cli.commands.evaluate import evaluate
from scenelab.jobs.cli.commands.export import export
from scenelab.jobs.cli.commands.gc import gc
from scenelab.jobs.cli.commands.ingest import ingest
from scenelab.jobs.cli.commands.list import list_contents
from scenelab.jobs.cli.commands.predict import predict
from scenelab.jobs.cli.commands.promote import promote
from scenelab.jobs.cli.commands.recipe import recipe
from scenelab.jobs.cli.commands.restore import restore
from scenelab.jobs.cli.commands.retrain import retrain
from scenelab.jobs.cli.commands.rm import rm
from scenelab.jobs.cli.commands.rollback import rollback
from scenelab.jobs.cli.commands.run import run
from scenelab.jobs.cli.commands.serve import serve
from scenelab.jobs.cli.commands.stats import stats
from scenelab.jobs.cli.commands.status import status
from scenelab.jobs.cli.commands.submit import submit
from scenelab.jobs.cli.commands.train import train
from scenelab.jobs.cli.commands.ui import ui
from scenelab.jobs.cli.commands.verify import verify
from scenelab.jobs.cli.repeats import StrictCommand

COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "check": check,
    "ingest": ingest,
    "stats": stats,
    "audit": audit,
    "train": train,
    "distill": distill,
    "evaluate": evaluate,
    "predict": predict,
    "export": export,
    "serve": serve,
    "ablate": ablate,
    "compare": compare,
    "retrain": retrain,
    "promote": promote,
    "rollback": rollback,
    "restore": restore,
    "status": status,
    "submit": submit,
    "list": list_contents,
    "du": du,
    "rm": rm,
    "gc": gc,
    "verify": verify,
    "doctor": doctor,
    "recipe": recipe,
    "ui": ui,
}
GROUPS: dict[str, tuple[str, list[Callable[..., None]]]] = {
    "job": ("Look at submitted jobs, or stop one.", [job.status, job.logs, job.stop]),
    "potentials": ("Look at a CRF's potentials.", [potentials.show, potentials.fit]),
}

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, function in COMMANDS.items():
    app.command(name, cls=StrictCommand)(function)
for name, (summary, functions) in GROUPS.items():
    app.add_typer(group := Typer(help=summary, no_args_is_help=True, rich_markup_mode=None), name=name)
    for function in functions:
        group.command(cls=StrictCommand)(function)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"scenelab {api.__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turns labelled images into a scene-labeling model and its per-class tables."""


def main() -> None:
    # Python would search the many objects of the imports for garbage, again and again, and once more at exit.
    garbage.set_threshold(10_000)
    atexit.register(garbage.freeze)
    app(prog_name="scenelab")
