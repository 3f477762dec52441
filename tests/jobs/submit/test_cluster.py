"""Three nodes that share no disk, an S3 workspace and an MLflow server."""

import json
from pathlib import Path

import pytest
import torch
from manual import write_examples
from pyarrow.fs import FileSelector
from safetensors.torch import load
from scenes import CLASSES, TINY, make_trainer, stored, write_scenes
from services import (
    SECRET,
    can_hide_folders,
    is_running,
    ray_cluster,
    scenelab,
    start_scenelab,
    wait_until,
)

from scenelab.jobs.recipes import load_recipe
from scenelab.models.losses.class_weights import loss_weights
from scenelab.pipeline.context import Context
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunRecord
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData

WORKSPACE = "s3://team/our work"


@pytest.fixture(scope="module")
def nodes(s3, mlflow_address):
    with (
        ray_cluster(2, **s3) as nodes,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (
            s3 | {"MLFLOW_TRACKING_URI": mlflow_address, "SCENELAB_WORKSPACE": WORKSPACE}
        ).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(nodes.head_disk))
        yield nodes


@pytest.fixture(scope="module")
def source(nodes, tmp_path_factory):
    folder = write_scenes(tmp_path_factory.mktemp("source"), {"train": 9, "test": 3})
    for path in folder.rglob("*.*"):
        (BucketPath.parse("s3://team/scenes") / str(path.relative_to(folder))).write_bytes(path.read_bytes())
    return folder


def submit(nodes, *arguments, cwd):
    return scenelab("submit", "--address", nodes.dashboard, *arguments, cwd=cwd, **nodes.environment)


def job(nodes, *arguments, cwd):
    return scenelab("job", *arguments, "--address", nodes.dashboard, cwd=cwd, **nodes.environment)


@pytest.fixture(scope="module")
def submitted(nodes, source, tmp_path_factory):
    folder = write_examples(tmp_path_factory.mktemp("laptop"))
    (folder / "my recipe; $(date).yaml").write_text(
        "model: {backbone: tiny, context: idea:Strips}\nloss: {term: idea:Focal}\n"
        "data: {augmentation: idea:Noise}\ntrain: {epochs: 2}"
    )
    files = set(folder.iterdir())
    command = ["run", "--data", "s3://team/scenes", "--recipe", "my recipe; $(date).yaml", "--name", "sent"]
    done = submit(nodes, "--", *command, "--workers", 2, "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert set(folder.iterdir()) == files
    return done


def test_a_submitted_run_gives_a_champion_that_is_found_from_another_folder(
    nodes, submitted, tmp_path, monkeypatch
):
    monkeypatch.setenv("SCENELAB_PARTS", str(write_examples(tmp_path) / "idea.py"))
    result = json.loads(submitted.stdout)
    assert result["train"]["model"] == f"{WORKSPACE}/runs/sent/model"
    assert b"<h1>sent</h1>" in BucketPath.parse(result["evaluate"]["report"]).read_bytes()
    done = scenelab("promote", "sent", "--model", "streets", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    command = ["evaluate", "models:/streets@champion", "--data", "scenes", "--json"]
    done = scenelab(*command, cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["confusion"] == result["evaluate"]["confusion"]


def test_the_nodes_ingest_a_bucket_to_the_version_that_its_folder_gives(nodes, source, submitted, tmp_path):
    version = ingest(Context(Workspace.at(tmp_path)), source, "scenes").version
    assert json.loads(submitted.stdout)["ingest"]["version"] == version
    assert "Downloading s3://team/scenes" not in submitted.stderr


@pytest.mark.slow
def test_the_nodes_label_a_bucket(nodes, source, submitted, tmp_path):
    parts = {"SCENELAB_PARTS": str(write_examples(tmp_path) / "idea.py")}
    command = ["predict", "sent", "s3://team/scenes/images", "--out", "s3://team/labels", "--workers", 2]
    done = scenelab(*command, "--json", cwd=tmp_path, **nodes.environment, **parts)
    assert done.returncode == 0, done.stderr
    outputs = json.loads(done.stdout)["outputs"].values()
    assert [BucketPath.parse(output).exists() for output in outputs] == [True] * 12


def test_no_credential_is_logged_or_stored(nodes, submitted):
    bucket = Workspace.at().bucket
    entries = bucket.storage.get_file_info(FileSelector(str(bucket.key), recursive=True))
    texts = [BucketPath.parse(f"s3://{entry.path}").read_bytes() for entry in entries if entry.is_file]
    texts += [path.read_bytes() for path in nodes.folder.glob("**/logs/**/*") if path.is_file()]
    texts += [
        repr(connect(Workspace.at()).get_run(json.loads(submitted.stdout)["train"]["mlflow_run_id"])).encode()
    ]
    assert len(texts) > 30
    for secret in (SECRET, nodes.environment["RAY_AUTH_TOKEN"]):
        assert not any(secret.encode() in text for text in [*texts, submitted.stderr.encode()])


def test_a_failing_job_gives_its_message_and_status(nodes, tmp_path):
    done = submit(nodes, "--", "stats", "gone", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Error: gone: no data set of this name" in done.stderr
    id = done.stderr.split()[1]
    status = job(nodes, "status", id, "--json", cwd=tmp_path)
    assert json.loads(status.stdout or "{}").get("exit_status") == 2, done.stderr + status.stderr
    assert "Fix: make one" in job(nodes, "logs", id, cwd=tmp_path).stdout
    assert "has no such job" in job(nodes, "stop", "other", cwd=tmp_path).stderr


def test_a_repeated_submission_is_the_same_job_until_that_is_stopped(nodes, tmp_path):
    command = ["--no-wait", "--", "retrain", "--data", "demo", "--model", "m", "--cron", "0 0 29 2 *"]
    first, second = (submit(nodes, *command, cwd=tmp_path).stdout.strip() for _ in range(2))
    assert first == second
    assert job(nodes, "stop", first, cwd=tmp_path).stdout == f"{first}: STOPPED\n"
    assert job(nodes, "status", cwd=tmp_path).stdout.count("scenelab-retrain") == 1


def test_a_submission_that_was_cut_off_is_not_started_again_after_its_job_has_ended(nodes, tmp_path):
    command = ["submit", "--address", nodes.dashboard, "--", "recipe", "demo"]
    with start_scenelab(*command, cwd=tmp_path, **nodes.environment) as client:
        id = wait_until(lambda: (tmp_path / "progress").read_text().split()[1:2], process=client)[0]
        client.kill()
    assert job(nodes, "logs", id, "--follow", cwd=tmp_path).returncode == 0
    again = scenelab(*command, cwd=tmp_path, **nodes.environment)
    assert again.stderr.startswith(f"{id} was submitted before")
    assert "backbone: tiny" in again.stdout


def test_a_wrong_token_is_explained(nodes, tmp_path):
    done = scenelab("job", "status", "--address", nodes.dashboard, cwd=tmp_path, RAY_AUTH_TOKEN="0" * 64)
    assert (done.returncode, "set RAY_AUTH_TOKEN" in done.stderr) == (2, True)


@pytest.mark.skipif(not can_hide_folders(), reason="hiding a folder from a node needs root on Linux")
def test_a_workspace_on_the_heads_disk_is_refused_before_any_work(nodes, source, tmp_path):
    local = nodes.head_disk / "workspace"
    done = scenelab("run", "--data", source, "--workspace", local, cwd=tmp_path, **nodes.environment)
    assert done.returncode == 2
    assert "lies on one node's disk" in done.stderr
    assert "--workspace s3://" in done.stderr
    assert not local.exists()


@pytest.mark.slow
def test_doctor_checks_every_node_and_the_links_between_them(nodes, tmp_path):
    done = scenelab("doctor", "--recipe", "demo", "--json", cwd=tmp_path, **nodes.environment)
    assert done.returncode == 0, done.stdout + done.stderr
    names = ["versions", "devices", "kernels"] * 3 + ["collectives", "storage", "MLflow", "weights"]
    assert [check["name"] for check in json.loads(done.stdout)["checks"]] == names


@pytest.mark.slow
def test_a_killed_driver_and_then_a_killed_worker_end_in_the_unbroken_weights(
    nodes, source, submitted, tmp_path
):
    settings = [*TINY, "train.epochs=8", "train.lr=0.02", "execution.checkpoint_minutes=0"]
    command = ["train", "--data", "scenes", "--name", "killed", "--recipe", "demo", "--workers", 2, "--json"]
    command += [f"--set={setting}" for setting in settings]
    run = Workspace.at().run("killed")

    def has_passed(epoch):
        return any(path.name >= f"epoch-{epoch:04}-step" for path in (run / "checkpoints").glob("epoch-*"))

    with start_scenelab(*command, cwd=tmp_path, **nodes.environment) as driver:
        wait_until(lambda: has_passed(2), process=driver, interval=0.3)
        workers = nodes.training_workers()
        driver.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_running, workers)), 60)
    with start_scenelab(*command, cwd=tmp_path, **nodes.environment) as driver:
        wait_until(
            lambda: "Resuming" in Path(tmp_path, "progress").read_text() and has_passed(5),
            interval=0.3,
            process=driver,
        )
        nodes.training_workers()[1].kill()
        result = json.loads(driver.stdout.read())
    assert "A worker was lost" in Path(tmp_path, "progress").read_text()
    assert 2 <= result["resumed_from_epoch"] < 8

    recipe, statistics = load_recipe("demo", settings), RunRecord.read(run / "run.json").statistics
    network = initial_network(recipe, CLASSES)
    data = TrainingData(CLASSES, stored(source, tmp_path / "shards"), None)
    epochs = make_trainer(recipe, data, network, loss_weights(statistics, "rare")).train()
    weights = load((run / "model/model.safetensors").read_bytes())
    torch.testing.assert_close(weights, dict(network.state_dict()), atol=1e-6, rtol=0, check_stride=False)
    assert result["losses"] == pytest.approx([epoch.loss for epoch in epochs], rel=1e-5)
    points = connect(Workspace.at()).get_metric_history(result["mlflow_run_id"], "train/loss")
    assert sorted(point.step for point in points) == list(range(1, 9))


@pytest.mark.slow
def test_two_nodes_and_a_bucket_train_on_stored_features_as_one_process_does(
    nodes, source, submitted, tmp_path
):
    settings = [*TINY, "train.freeze=encoder", "train.frozen_features=stored"]
    command = ["--recipe", "demo", "--name", "stored", *(f"--set={setting}" for setting in settings)]
    there = scenelab("train", "--data", "scenes", *command, "--workers", 2, cwd=tmp_path, **nodes.environment)
    here = scenelab("run", "--data", source, *command, "--workspace", tmp_path / "own", cwd=tmp_path)
    assert (there.returncode, here.returncode) == (0, 0), there.stderr + here.stderr
    assert "Storing features  9/9" in there.stderr
    theirs, ours = (
        load((workspace.run("stored") / "model/model.safetensors").read_bytes())
        for workspace in (Workspace.at(), Workspace.at(tmp_path / "own"))
    )
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_submitted_study_compares_the_users_parts_on_two_data_sets(nodes, tmp_path):
    for seed, name in enumerate(["roads", "steel"]):
        source = write_scenes(tmp_path / name, {"train": 4, "test": 4}, seed)
        ingest(Context(Workspace.at()), source, name)
    command = ["ablate", "idea.yaml", "--data", "roads", "--data", "steel", "--recipe", "demo"]
    command = ["submit", "--address", nodes.dashboard, "--", *command, "--set", "train.epochs=1", "--json"]
    with start_scenelab(*command, cwd=write_examples(tmp_path), **nodes.environment) as client:
        output = client.communicate()[0]
    assert client.returncode == 0, (tmp_path / "progress").read_text()
    for study in json.loads(output)["studies"]:
        assert [(each["name"], len(each["runs"])) for each in study["variants"]] == [
            ("dag-rnn", 3),
            ("idea", 3),
        ]
    assert list(json.loads(output)["pooled"]) == ["idea"]
