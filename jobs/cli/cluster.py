"""`scenelab deployment`, `submit` and `job`. They take `--workspace` like any command, but open none here."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer
from typer.main import get_command

from scenelab.api.declarations import Argument, Option
from scenelab.api.options import WorkspaceLocation
from scenelab.api.terminal import Terminal
from scenelab.jobs.cli.from_signature import Json
from scenelab.jobs.cli.output import plain_terminal

if TYPE_CHECKING:
    from scenelab.jobs.submit.client import Jobs

DASHBOARD = "http://127.0.0.1:8265"
Address = Annotated[str, Option("The cluster's Ray dashboard.", "URL", envvar="RAY_API_SERVER_ADDRESS")]
JobId = Annotated[str, Argument("What `submit` printed.", "ID")]


def deployment(
    folder: Annotated[str, Argument("Where to write them.", "FOLDER")],
    bucket: Annotated[str, Option("Its photos/ is read, and scenelab/ and mlflow/ are written.", "NAME")],
    image: Annotated[str, Option("The name under which you will push the image.", "NAME")] = "scenelab",
    workspace: WorkspaceLocation = None,
) -> None:
    """Writes the files that start a cluster on AWS or Kubernetes, and this copy of scenelab as a wheel."""
    from scenelab.jobs.deployment import write_deployment

    print(*write_deployment(folder, bucket, image), sep="\n")


def submit(
    words: Annotated[list[str], Argument("A command, without the word scenelab.", "-- COMMAND...")],
    address: Address = DASHBOARD,
    wait: Annotated[bool, Option("Follow the log, and exit as the job does. Or print the job's id.")] = True,
    id: Annotated[str | None, Option("Name the job. A name runs only once, ever.", "ID")] = None,
    python: Annotated[str, Option("The cluster's Python, with the dependencies.", "PATH")] = "python",
    workspace: WorkspaceLocation = None,
    json: Json = False,
) -> int:
    """Runs a command on a cluster, with this code. Its JSON is that command's, or with --no-wait the `id`."""
    from scenelab.jobs.cli import app
    from scenelab.jobs.submit.bundle import pack

    terminal = plain_terminal()
    if json and wait:
        words = [*words, "--json"]
    bundle = pack(get_command(app), words, workspace)
    jobs = _connect(address)
    id, is_new = jobs.submit(bundle, id, python)
    terminal.err.print(
        f"Submitted {id}" if is_new else f"{id} was submitted before, and is not started again"
    )
    exit_status = 0
    if wait:
        exit_status = _follow(terminal, jobs, id)
    elif json:
        terminal.json({"id": id, "new": is_new})
    else:
        terminal.out.print(id)
    jobs.mark_reported(bundle)
    return exit_status


def status(
    id: Annotated[str | None, Argument("Default: every job.", "[ID]")] = None,
    address: Address = DASHBOARD,
    workspace: WorkspaceLocation = None,
    json: Json = False,
) -> None:
    """Tells whether a job is pending, running or has ended. Its JSON has `status` and `exit_status`."""
    terminal = plain_terminal()
    jobs = _connect(address)
    ids = [id] if id else [job.submission_id for job in jobs.all()]
    states = [jobs.state(each) for each in ids]
    if json:
        terminal.json(states[0].model_dump() if id else {"jobs": [state.model_dump() for state in states]})
        return
    for state in states:
        ending = f", exit status {state.exit_status}" if state.status == "FAILED" else ""
        terminal.out.print(f"{state.id}: {state.status}{ending}")


def logs(
    id: JobId,
    follow: Annotated[bool, Option("Until the job ends, and exit as it does.")] = False,
    address: Address = DASHBOARD,
    workspace: WorkspaceLocation = None,
) -> int:
    """Prints a job's progress and results."""
    terminal = plain_terminal()
    jobs = _connect(address)
    if follow:
        return _follow(terminal, jobs, id)
    for _, line in jobs.lines(id, follow=False):
        terminal.out.print(line)
    return 0


def stop(
    id: JobId, address: Address = DASHBOARD, workspace: WorkspaceLocation = None, json: Json = False
) -> None:
    """Stops a job. Submitting it again resumes it."""
    terminal = plain_terminal()
    state = _connect(address).stop(id)
    if json:
        terminal.json(state.model_dump())
    else:
        terminal.out.print(f"{id}: {state.status}")


def _connect(address: str) -> "Jobs":
    from scenelab.jobs.submit.client import Jobs

    return Jobs(address)


def _follow(terminal: Terminal, jobs: "Jobs", id: str) -> int:
    """Prints the job's log until it ends, and returns its exit status."""
    printed_error = False
    try:
        for is_result, line in jobs.lines(id, follow=True):
            print(line, file=(terminal.out if is_result else terminal.err).file, flush=True)
            printed_error = printed_error or line.startswith("Error: ")
    except KeyboardInterrupt:
        terminal.err.print(f"The job goes on. To end it: scenelab job stop {shlex.quote(id)}")
        raise typer.Exit(1) from None  # the outcome is not reported, so the same command finds this job again
    state = jobs.state(id)
    if state.exit_status and not printed_error:
        terminal.err.print(f"Error: {id}: {state.status}. {state.message}")
    return state.exit_status or 0
