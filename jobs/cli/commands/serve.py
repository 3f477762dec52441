"""`scenelab serve`."""

import time
from contextlib import suppress
from typing import Annotated

from typer import Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def serve(
    model: options.ModelArgument,
    host: Annotated[
        str,
        Option(metavar="ADDRESS", help="To listen on. 0.0.0.0 lets in anyone who can reach the computer."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="To listen on.")] = 8000,
    route: Annotated[
        str, Option(metavar="PATH", help="Put before each route, as on a shared cluster.")
    ] = "/",
    replicas: Annotated[
        int | None, Option(min=1, metavar="N", help="Default: one for each GPU, or else each core, up to 4.")
    ] = None,
    max_megabytes: Annotated[float, Option(metavar="MB", help="A larger upload gets 413.")] = 32,
    max_megapixels: Annotated[float, Option(metavar="MP", help="A larger picture gets 413.")] = 25,
    max_queue: Annotated[int, Option(metavar="N", help="Requests that a replica holds. More get 503.")] = 16,
    crf: options.CrfOption = True,
    device: options.DeviceOption = "auto",
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Label uploaded photos over HTTP, until Ctrl-C. An alias is followed as it moves."""
    with (
        command(workspace, "serve") as (place, terminal),
        api.serve(
            model,
            host=host,
            port=port,
            route=route,
            replicas=replicas,
            max_megabytes=max_megabytes,
            max_megapixels=max_megapixels,
            max_queue=max_queue,
            crf=crf,
            device=device,
            workspace=place,
            progress=terminal.progress,
        ) as server,
    ):
        terminal.show(server, json)
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)  # as a signal may reach another thread
