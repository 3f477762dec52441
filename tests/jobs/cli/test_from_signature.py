from pathlib import Path
from typing import Annotated

import pytest
import typer
from pydantic import Field
from typer.testing import CliRunner

from scenelab.api import options
from scenelab.api.declarations import Argument, Option
from scenelab.jobs.cli import app
from scenelab.jobs.cli.commands import COMMANDS
from scenelab.jobs.cli.from_signature import Command


def invoke(line):
    """Returns the outcome of a command that is made of one function, and what that function was given."""
    calls = []

    def function(
        source: Annotated[str | Path, Argument("What to read.", "SOURCE")],
        *,
        max_loss: Annotated[float, Field(ge=0, lt=1), Option("What it may lose.")] = 0.5,
        crf: options.Crf = True,
        flip: options.Flip = False,
        scales: options.Scales = (),
        workers: options.TrainingWorkers = None,
        undeclared: int = 0,
    ):
        calls.append((source, max_loss, crf, flip, scales, workers))
        return 3

    single = typer.Typer(rich_markup_mode=None)
    single.command()(Command(function).for_typer())
    return CliRunner().invoke(single, line.split()), calls


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("a", ("a", 0.5, True, False, (), None)),
        ("a --max-loss 0 --no-crf --flip --workers 2", ("a", 0, False, True, (), 2)),
        ("a --scale 1 --scale 1.5 --workers 2:8", ("a", 0.5, True, False, [1, 1.5], (2, 8))),
    ],
)
def test_a_signature_becomes_a_command(line, arguments):
    outcome, calls = invoke(line)
    assert (outcome.exit_code, calls) == (3, [arguments])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a --max-loss 1", "--max-loss: it cannot be 1.0.\nFix: it should be less than 1."),
        ("a --max-loss -1", "--max-loss"),
        ("a --workers 0", "--workers: it cannot be 0"),
        ("a --workers 3:2", "a range such as 2:8"),
        ("a --workers many", "many is neither a number"),
        ("a --undeclared 1", "--undeclared"),
    ],
)
def test_a_wrong_value_is_named_by_its_flag(line, message):
    outcome, calls = invoke(line)
    assert (outcome.exit_code, calls) == (2, [])
    assert message in outcome.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_explains_itself_and_each_of_its_options(name):
    shown = CliRunner().invoke(app, [*name.split(), "--help"]).stdout
    assert COMMANDS[name].help().split()[0] in shown
    assert all(parameter.flag.split("/")[0] in shown for parameter in COMMANDS[name].parameters())
