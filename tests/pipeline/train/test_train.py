import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file
from scenes import CLASSES, TINY

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError, NotFiniteError
from scenelab.models.model import Model
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.run_start import new_run
from scenelab.pipeline.train.stage import train


def weights(result):
    return load_file(Path(result.model, "model.safetensors"))


def test_mlflow_has_the_recipe_data_weights_and_curves(workspace, dataset, trained):
    client = connect(workspace)
    run = client.get_run(trained.mlflow_run_id)
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert (run.data.params["model.context"], run.data.params["dataset_version"]) == (
        "dag8",
        dataset.manifest.version,
    )
    assert float(run.data.params["eta"]) == Model.load(trained.model).card.statistics.eta
    assert [
        point.value for point in client.get_metric_history(run.info.run_id, "train/loss")
    ] == trained.losses
    assert {"recipe.yaml", "class-weights.json"} <= {
        file.path for file in client.list_artifacts(run.info.run_id)
    }


def test_the_batch_rises_to_one_image_for_each_worker(workspace, dataset, caplog):
    class TwoWorkers(LocalExecutor):
        world_size = 2

    context, recipe = Context(workspace), load_recipe("demo", ["train.batch_size=1"])
    record, _ = new_run(
        context, TwoWorkers(Resources()), dataset, TrainingData.of(dataset, recipe.data), recipe
    )
    assert record.settled_recipe().train.batch_size == 2
    assert "batch size rises from 1 to 2" in caplog.text


def test_a_finished_run_is_not_trained_again(workspace, dataset, trained):
    again = train(Context(workspace), dataset, load_recipe("demo", TINY), "first")
    assert (trained.resumed_from_epoch, again) == (0, trained.model_copy(update={"resumed_from_epoch": 3}))


def test_a_run_whose_model_is_missing_gets_it_back_from_mlflow(workspace, dataset, trained):
    before = weights(trained)
    shutil.rmtree(trained.model)
    again = train(Context(workspace), dataset, load_recipe("demo", TINY), "first")
    assert (again.resumed_from_epoch, again.mlflow_run_id) == (3, trained.mlflow_run_id)
    torch.testing.assert_close(weights(again), before, atol=0, rtol=0)
    assert len(connect(workspace).get_metric_history(again.mlflow_run_id, "train/loss")) == 3


def test_a_run_stored_without_the_optional_keys_is_resumed(workspace, dataset, trained):
    """Format version 1 at its barest, beside the index that Ray Train kept of such runs."""

    def bare(content):
        optional = {
            "checksum",
            "key",
            "ancestry",
            "unsent",
            "logged_model",
            "execution",
            "recurrence",
            "within",
            "workers",
        }
        if isinstance(content, dict):
            return {key: bare(value) for key, value in content.items() if key not in optional}
        return list(map(bare, content)) if isinstance(content, list) else content

    with patch.object(RunFolder, "drop_checkpoints"):
        train(Context(workspace), dataset, load_recipe("demo", TINY), "bare")
    folder = workspace.run("bare")
    for path in folder.rglob("*.json"):
        path.write_text(json.dumps(bare(json.loads(path.read_text()))))
    assert Model.load(folder / "model").card.ancestry == []
    shutil.rmtree(folder / "model")
    (folder / "checkpoints/checkpoint_manager_snapshot.json").write_text("{}")
    again = train(Context(workspace), dataset, load_recipe("demo", TINY), "bare")
    assert (again.resumed_from_epoch, again.losses) == (3, trained.losses)
    torch.testing.assert_close(weights(again), weights(trained), atol=0, rtol=0)


def test_other_settings_under_the_same_name_are_refused(workspace, dataset, trained):
    with pytest.raises(InputError, match=r"train\.seed was 0 and is now 1"):
        train(Context(workspace), dataset, load_recipe("demo", [*TINY, "train.seed=1"]), "first")


def test_how_a_run_is_executed_may_change_when_it_is_repeated(workspace, dataset, trained):
    again = train(
        Context(workspace), dataset, load_recipe("demo", [*TINY, "execution.max_failures=0"]), "first"
    )
    assert again.mlflow_run_id == trained.mlflow_run_id


def test_gpus_that_are_not_there_are_refused_before_any_work(workspace, dataset):
    if torch.cuda.is_available():
        pytest.skip("this computer has a GPU")
    with pytest.raises(InputError, match="has no GPU"):
        train(Context(workspace, Resources(device="gpu")), dataset, load_recipe("demo"), "wishful")
    assert "wishful" not in workspace.names("runs")


def test_two_processes_cannot_train_one_run(workspace, dataset):
    with RunFolder(workspace.run("busy")).locked(), pytest.raises(InputError, match="another process"):
        train(Context(workspace), dataset, load_recipe("demo"), "busy")


def test_a_workers_failure_arrives_explained_and_fails_the_run(workspace, dataset, engine):
    with pytest.raises(NotFiniteError, match=r"^training: the loss"):
        train(
            Context(workspace, Resources(engine)),
            dataset,
            load_recipe("demo", ["train.lr=1e30"]),
            f"wild-{engine}",
        )
    client = connect(workspace)
    (run,) = client.search_runs(
        [client.get_experiment_by_name("scenelab").experiment_id], f"run_name = 'wild-{engine}'"
    )
    assert run.info.status == "FAILED"


def test_a_new_context_layer_starts_on_a_trained_backbone(trained):
    start = Model.load(trained.model)
    network = initial_network(load_recipe("demo", ["model.context=enn"]), CLASSES, start)
    torch.testing.assert_close(network.backbone.state_dict(), start.network.backbone.state_dict())
    with pytest.raises(InputError, match="its backbone is tiny"):
        initial_network(load_recipe("cnn65-dag8"), CLASSES, start)
