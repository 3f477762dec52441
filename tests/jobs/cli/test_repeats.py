import pytest
from typer.main import get_command
from typer.testing import CliRunner

from scenelab.jobs.cli import app


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train --name x --data a --data=b", "--data takes one value, and was given 'a' and 'b'"),
        ("evaluate x --data a --split val --split test", "--split"),
        ("evaluate x --data a --crf --no-crf", "--crf/--no-crf"),
        ("potentials show x --workspace a --workspace b", "--workspace"),
    ],
)
def test_no_option_drops_a_repeated_value(line, named):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 2
    assert named in result.stderr
    assert "takes one value" in result.stderr


def test_lists_and_equal_values_may_be_repeated():
    words = ["x", "--data", "a", "--data", "a", "--scale", "1", "--scale", "2", "--json", "--json"]
    given = get_command(app).commands["evaluate"].make_context("evaluate", words).params
    assert (given["data"], list(given["scales"])) == ("a", [1, 2])


def test_a_setting_that_replaces_another_is_named(capsys):
    words = ["--set", "train.lr=0.1", "--set", "loss.k=3", "--set", "train.lr=0.2"]
    get_command(app).commands["recipe"].make_context("recipe", words)
    assert capsys.readouterr().err == "Warning: --set train.lr=0.2 replaces --set train.lr=0.1\n"
