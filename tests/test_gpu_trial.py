import os
import subprocess
import sys
from pathlib import Path

import pytest
from scenes import write_scenes

from scenelab import api

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu_trial.py"
SMALL = [
    "model.backbone=tiny",
    "model.detail_backbone=plain",
    "train.epochs=2",
    "execution.checkpoint_minutes=0",
]
DRIVER = """
import runpy, sys
sys.modules["ray"] = sys.modules["mlflow"] = None
main = runpy.run_path(sys.argv.pop(1))["main"]
for minutes in ("1e-9", "9", "9", "9"):
    sys.argv += ["--minutes", minutes]
    print("status", main())
"""


def test_it_trains_and_scores_in_parts_without_ray_or_mlflow(tmp_path):
    source = write_scenes(tmp_path / "photos", {"train": 6, "test": 2})
    api.ingest(source, workspace=tmp_path / "workspace", progress=False)
    (tmp_path / "gpu-trial").mkdir()
    for table in ("network", "kernels"):  # as if they were done
        (tmp_path / f"gpu-trial/{table}.txt").touch()
    command = [sys.executable, "-c", DRIVER, SCRIPT, "photos", "--cpu", *(f"--set={key}" for key in SMALL)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    statuses = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["75", "75", "0", "0"], done.stderr
    assert "mean_iou" in (tmp_path / "gpu-trial/scores.txt").read_text()


@pytest.mark.slow
def test_its_benchmarks_run_on_a_cpu_without_ray_or_mlflow(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        'import sys\nsys.modules["ray"] = sys.modules["mlflow"] = None'
    )
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    subprocess.run(
        [sys.executable, SCRIPT, "--cpu"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, check=True
    )
    assert "a step of the CRF on 2 crops" in (tmp_path / "gpu-trial/network.txt").read_text()
    assert "`gated_sweep` at" in (tmp_path / "gpu-trial/kernels.txt").read_text()
