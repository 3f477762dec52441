"""The Triton kernels without a GPU. Triton reads its mode at import, so each mode has a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


def run(script, *arguments, **environment):
    here = Path(__file__).parent
    paths = os.pathsep.join(filter(None, [str(here.parents[1]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, here / script, *arguments]
    done = subprocess.run(
        command, env=os.environ | environment | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


OPERATORS = [
    "scan",
    "scan_backward",
    "project",
    "link_weights",
    "lattice_gradient",
    "filter_window",
    "weight_gradient",
    "sweep",
    "sweep_backward",
]


def test_under_the_interpreter_every_kernel_matches_its_plain_version():
    assert run("interpret.py", TRITON_INTERPRET="1") == set(OPERATORS)


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    built = run("compile.py", "80", "90", TRITON_CACHE_DIR=str(tmp_path))
    assert built == {f"{name} sm_{capability}" for name in OPERATORS for capability in (80, 90)}
