"""The API as users get it: from a wheel that is installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scenes import write_scenes

from scenelab.pipeline.storage.code_version import PACKAGES, source_files

ROOT = Path(__file__).parents[2]
FOLDER_TO_ONNX = """
from scenelab import api

for name in ("first", "second"):
    api.check("photos")
    result = api.run("photos", name, recipe="demo", settings={"train.epochs": 2, "model.context": "enn"})
    labels = api.load_model(name).predict("photos/images/test/00.png")
    print(result, api.export(name, f"{name}.onnx"), sep="\\n")
"""
BEFORE = """
import json, logging, os, signal, sys

def state():
    loggers = [logging.getLogger(name) for name in ("", "scenelab", "mine")]
    logs = [(log.level, log.handlers[:], log.propagate, log.disabled) for log in loggers]
    return dict(os.environ), logs, list(map(signal.getsignal, signal.valid_signals())), sys.excepthook

before = state()
"""
AFTER = """
facts = {"imported ray": "ray" in sys.modules, "code": api.__file__, "unchanged": state() == before}
versions = {api.ingest("photos", name, engine="ray").version for name in ("a", "b")}
facts |= {"unchanged by ray": state() == before, "ray is up": sys.modules["ray"].is_initialized()}
open("facts.json", "w").write(json.dumps(facts | {"same version": versions == {result.ingest.version}}))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    pip, offline = (
        [sys.executable, "-m", "pip", "--quiet"],
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, folder / "source"], check=True)
    subprocess.run(
        [*pip, "install", *offline, "--target", folder / "site", *folder.glob("*.whl")], check=True
    )
    return folder / "site"


def test_the_wheel_holds_all_of_the_code(installed):
    assert [name for name in source_files() if not (installed / name).is_file()] == []


def test_an_installed_copy_writes_the_deployment_with_a_wheel_that_installs_the_same(installed, tmp_path):
    command = [sys.executable, "-m", "scenelab.jobs", "deployment", "files", "--bucket", "ours"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed)}, check=True)
    (wheel,) = tmp_path.glob("files/*.whl")
    shipped = {path.name for path in (ROOT / "jobs/deployment").glob("[!_]*")}
    assert {path.name for path in wheel.parent.iterdir()} == {*shipped, wheel.name}
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, wheel], check=True)
    patterns = ["scenelab/**/*.py", "scenelab/jobs/deployment/[!_]*", "*-info/METADATA", "bin/scenelab"]
    first, second = (
        {path.relative_to(site): path.read_bytes() for pattern in patterns for path in site.glob(pattern)}
        for site in (installed, tmp_path / "site")
    )
    assert first == second


def test_a_short_script_goes_from_a_folder_to_onnx_twice_and_leaves_the_process_as_it_was(
    installed, tmp_path
):
    write_scenes(tmp_path / "photos", {"train": 4, "test": 2})
    (tmp_path / "script.py").write_text(BEFORE + FOLDER_TO_ONNX + AFTER)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "OMP_"))}
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in tmp_path.glob("*.onnx")) == ["first.onnx", "second.onnx"]
    assert json.loads((tmp_path / "facts.json").read_text()) == {
        "code": str(installed / "scenelab/api/__init__.py"),
        "imported ray": False,
        "unchanged": True,
        "unchanged by ray": True,
        "ray is up": False,
        "same version": True,
    }
