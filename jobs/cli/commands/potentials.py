"""`scenelab potentials show` and `fit`."""

from typing import Annotated

from typer import Argument, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def show(
    model: options.ModelArgument, workspace: options.WorkspaceOption = None, json: options.JsonOption = False
) -> None:
    """Write a page of what a model's CRF has learned."""
    with command(workspace, "potentials") as (place, terminal):
        result = api.show_potentials(model, workspace=place, progress=terminal.progress)
        terminal.show(result, json)


def fit(
    target: Annotated[str, Argument(metavar="TARGET", help="gaussian, or an image file.")],
    window: Annotated[int, Option(min=1, max=32, metavar="N", help="Side of the discrete table.")] = 7,
    steps: Annotated[int, Option(min=1, metavar="N", help="The most steps of the continuous fit.")] = 4000,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Fit the discrete and the continuous representation to a known potential."""
    with command(workspace, "potentials") as (place, terminal):
        result = api.fit_potential(
            target, window=window, steps=steps, workspace=place, progress=terminal.progress
        )
        terminal.show(result, json)
