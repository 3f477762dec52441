import subprocess
import sys

import pytest


@pytest.mark.parametrize("rounds", [10, pytest.param(500, marks=pytest.mark.slow)])
def test_a_damaged_file_is_read_or_refused_with_a_message(pytestconfig, tmp_path, rounds):
    command = [sys.executable, pytestconfig.rootpath / "tests/fuzzing.py", tmp_path, str(rounds)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120 + 2 * rounds, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
