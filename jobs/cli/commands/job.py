"""`scenelab job status`, `logs` and `stop`. They need no workspace on this computer."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from scenelab.api.terminal import Terminal
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import plain_command

if TYPE_CHECKING:
    from scenelab.jobs.submit.client import Jobs


DASHBOARD = "http://127.0.0.1:8265"
AddressOption = Annotated[
    str,
    Option("--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The cluster's Ray dashboard."),
]
IdArgument = Annotated[str, Argument(metavar="ID", help="What `submit` printed.")]


def status(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Default: every job.")] = None,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Whether a job is pending, running or has ended, and how."""
    with plain_command() as terminal:
        from scenelab.jobs.submit.client import Jobs

        jobs = Jobs(address)
        states = [
            jobs.state(name) for name in ([id] if id else [entry.submission_id for entry in jobs.all()])
        ]
        if json:
            return terminal.json(states[0].model_dump() if id else {"jobs": [s.model_dump() for s in states]})
        for state in states:
            ending = f", exit status {state.exit_status}" if state.status == "FAILED" else ""
            terminal.out.print(f"{state.id}: {state.status}{ending}")


def logs(
    id: IdArgument,
    follow: Annotated[bool, Option("--follow", help="Until the job ends, and exit as it does.")] = False,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Print a job's progress and results."""
    with plain_command() as terminal:
        from scenelab.jobs.submit.client import Jobs

        if follow:
            raise Exit(follow_job(terminal, Jobs(address), id))
        for _, line in Jobs(address).lines(id, follow=False):
            terminal.out.print(line)


def stop(
    id: IdArgument,
    address: AddressOption = DASHBOARD,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Stop a job. Submitting it again resumes it."""
    with plain_command() as terminal:
        from scenelab.jobs.submit.client import Jobs

        state = Jobs(address).stop(id)
        terminal.json(state.model_dump()) if json else terminal.out.print(f"{id}: {state.status}")


def follow_job(terminal: Terminal, jobs: "Jobs", id: str) -> int:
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
