"""A training loses one of its two nodes and its MLflow server, gets both back, and finishes.

python benchmarks/elastic_drill.py

Its weights must equal those of an unbroken training, which they do only if each epoch used each image once.
"""

import json
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from mlflow import MlflowClient

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import TINY, write_scenes
from services import free_port, mlflow_server, ray_cluster, scenelab, start_scenelab, wait_until

from scenelab import api
from scenelab.jobs.recipes import load_recipe

EPOCHS = 100
SETTINGS = [*TINY, f"train.epochs={EPOCHS}", "train.lr=0.002", "execution.checkpoint_minutes=0"]
SETTINGS += ["execution.resize_minutes=0.02"]


def main(folder: Path) -> None:
    write_scenes(folder / "source", {"train": 9})
    port, progress = free_port(), folder / "progress"

    def epochs_done() -> int:
        return max(
            (int(path.name[6:10]) for path in folder.glob("workspace/runs/a/checkpoints/*")), default=0
        )

    with ray_cluster(2) as nodes:
        environment = nodes.environment | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
        environment["SCENELAB_WORKSPACE"] = str(folder / "workspace")
        assert scenelab("ingest", "source", "--name", "a", cwd=folder, **environment).returncode == 0
        command = ["train", "--data", "a", "--name", "a", "--recipe", "demo", "--workers", "1:2", "--json"]
        with mlflow_server(folder, port):
            driver = start_scenelab(*command, *(f"--set={s}" for s in SETTINGS), cwd=folder, **environment)
            wait_until(lambda: epochs_done() >= 4, process=driver)
        nodes.kill_newest()
        lost_at = epochs_done()
        wait_until(
            lambda: epochs_done() >= lost_at + 3 and "MLflow fails" in progress.read_text(), process=driver
        )
        nodes.add()
        with mlflow_server(folder, port) as address:
            output = driver.communicate()[0]
            print(progress.read_text())
            result, client = json.loads(output), MlflowClient(address)
            points = client.get_metric_history(result["mlflow_run_id"], "train/workers")

    points.sort(key=lambda point: point.step)
    spells = [(int(workers), len(list(epochs))) for workers, epochs in groupby(p.value for p in points)]
    recipe = load_recipe("demo", SETTINGS)
    unbroken = api.train("a", "unbroken", recipe=recipe, workspace=folder / "workspace", progress=False)
    networks = [api.load_model(model).network for model in (unbroken.model, result["model"])]
    pairs = zip(*(network.parameters() for network in networks), strict=True)
    difference = max((ours - theirs).abs().max().item() for ours, theirs in pairs)
    print("Workers:", ", then ".join(f"{workers} for {epochs} epochs" for workers, epochs in spells))
    print(f"Largest difference from an unbroken run's weights: {difference:.1e}")
    assert [workers for workers, _ in spells] == [2, 1, 2]
    assert [point.step for point in points] == list(range(1, EPOCHS + 1))
    assert difference < 1e-5


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
