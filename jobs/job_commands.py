"""The commands that talk to a cluster: submit, and job status, logs and stop. They need no workspace here."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from scenelab.jobs import options
from scenelab.jobs.terminal import Terminal, plain_command

if TYPE_CHECKING:
    from scenelab.jobs.submission.client import Jobs

app = Typer()
job = Typer(help="Look at submitted jobs, or stop one.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(job, name="job")

DASHBOARD = "http://127.0.0.1:8265"
AddressOption = Annotated[
    str,
    Option("--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The cluster's Ray dashboard."),
]
IdArgument = Annotated[str, Argument(metavar="ID", help="What `submit` printed.")]


@app.command()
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
        from scenelab.jobs.submission.bundle import pack
        from scenelab.jobs.submission.client import Jobs

        bundle = pack(
            context.find_root().command, [*words, *(["--json"] if json and wait else [])], workspace
        )
        id, is_new = (jobs := Jobs(address)).submit(bundle, id, python)
        terminal.err.print(
            f"Submitted {id}" if is_new else f"{id} was submitted before, and is not started again"
        )
        if wait:
            status = _follow(terminal, jobs, id)
        else:
            status = 0
            terminal.json({"id": id, "new": is_new}) if json else terminal.out.print(id)
        jobs.settled(bundle)
    raise Exit(status)


@job.command()
def status(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Default: every job.")] = None,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Whether a job is pending, running or has ended, and how."""
    with plain_command() as terminal:
        from scenelab.jobs.submission.client import Jobs

        jobs = Jobs(address)
        states = [
            jobs.state(name) for name in ([id] if id else [entry.submission_id for entry in jobs.all()])
        ]
        if json:
            return terminal.json(states[0].model_dump() if id else {"jobs": [s.model_dump() for s in states]})
        for state in states:
            ending = f", exit status {state.exit_status}" if state.status == "FAILED" else ""
            terminal.out.print(f"{state.id}: {state.status}{ending}")


@job.command()
def logs(
    id: IdArgument,
    follow: Annotated[bool, Option("--follow", help="Until the job ends, and exit as it does.")] = False,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Print a job's progress and results."""
    with plain_command() as terminal:
        from scenelab.jobs.submission.client import Jobs

        if follow:
            raise Exit(_follow(terminal, Jobs(address), id))
        for _, line in Jobs(address).lines(id, follow=False):
            terminal.out.print(line)


@job.command()
def stop(
    id: IdArgument,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Stop a job. Submitting it again resumes it."""
    with plain_command() as terminal:
        from scenelab.jobs.submission.client import Jobs

        state = Jobs(address).stop(id)
        terminal.json(state.model_dump()) if json else terminal.out.print(f"{id}: {state.status}")


def _follow(terminal: Terminal, jobs: "Jobs", id: str) -> int:
    """Returns the job's exit status."""
    explained = False
    try:
        for is_result, line in jobs.lines(id, follow=True):
            print(line, file=(terminal.out if is_result else terminal.err).file, flush=True)
            explained = explained or line.startswith("Error: ")
    except KeyboardInterrupt:
        terminal.err.print(f"The job goes on. To end it: scenelab job stop {shlex.quote(id)}")
        raise Exit(1) from None
    if (state := jobs.state(id)).exit_status and not explained:
        terminal.err.print(f"Error: {id}: {state.status}. {state.message}")
    return state.exit_status or 0
