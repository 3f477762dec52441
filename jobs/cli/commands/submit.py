"""`scenelab submit`. It needs no workspace on this computer."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from scenelab.jobs.cli import options
from scenelab.jobs.cli.commands.job import DASHBOARD, AddressOption, follow_job
from scenelab.jobs.cli.output import plain_command


def submit(
    context: Context,
    words: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="A command, without the word scenelab.")
    ],
    address: AddressOption = DASHBOARD,
    wait: Annotated[
        bool, Option(help="Follow the log, and exit as the job does. Or print the job's id.")
    ] = True,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Name the job. A name runs only once, ever.")
    ] = None,
    python: Annotated[
        str, Option(metavar="PATH", help="The cluster's Python, with the dependencies.")
    ] = "python",
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Run a command on a cluster, with this code."""
    with plain_command() as terminal:
        from scenelab.jobs.submit.bundle import pack
        from scenelab.jobs.submit.client import Jobs

        bundle = pack(
            context.find_root().command, [*words, *(["--json"] if json and wait else [])], workspace
        )
        id, is_new = (jobs := Jobs(address)).submit(bundle, id, python)
        terminal.err.print(
            f"Submitted {id}" if is_new else f"{id} was submitted before, and is not started again"
        )
        if wait:
            status = follow_job(terminal, jobs, id)
        else:
            status = 0
            terminal.json({"id": id, "new": is_new}) if json else terminal.out.print(id)
        jobs.settled(bundle)
    raise Exit(status)
