"""No command removes or changes what scenelab did not write, or what lies outside its workspace."""

import os
import random
import re
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scenes import flip_a_bit, write_scenes

from scenelab import api

STORED = {"train.freeze": "encoder", "train.frozen_features": "stored", "train.epochs": 1, "data.flip": False}
PLAUSIBLE = [
    "x.parquet",
    "notes.json",
    "2024-notes.json",
    "mine.arrow",
    "best.safetensors",
    "01-photo.png",
    "results.csv",
    "train.log",
    "draft.partial",
    "notes.py",
    "epoch-best/model.safetensors",
    "photos/a.png",
    ".scratch-mine/lock",
]


def state_of(paths):
    return {path: os.readlink(path) if path.is_symlink() else path.read_bytes() for path in paths}


def files_in(folder):
    return sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)


def plant(root, outside, rng):
    """Puts files and links into each folder of a workspace. Returns their paths."""
    planted = []
    for folder in sorted(Path(top) for top, _, _ in os.walk(root)):
        stored = sorted(path for path in folder.iterdir() if path.is_file())
        contents = {
            name: rng.choice([b"", b'{"mine": 1}', rng.randbytes(40)]) for name in rng.sample(PLAUSIBLE, 3)
        }
        if stored:
            original = rng.choice(stored)
            contents[f"copy of {original.name}"] = original.read_bytes()
            if original.suffix in (".parquet", ".arrow", ".png"):  # a name like scenelab's own
                contents[re.sub("[0-9a-f]{4}", "0000", original.name, count=1)] = b"mine"
        for name, content in contents.items():
            if not (path := folder / name).exists():
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
                planted.append(path)
        link = folder / rng.choice(["link", "link.json", f"{'a' * 24}.parquet", "epoch-0099"])
        targets = [outside / "classes.txt", *stored[:1]]
        if "mlflow-artifacts" not in folder.parts:  # MLflow copies all that a link in a model leads to
            targets += [outside, root, "nowhere", link]
        link.symlink_to(rng.choice(targets))
        planted.append(link)
    return planted


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_no_command_removes_or_changes_a_planted_file(team, seed):
    def stop(stage, done, total, detail):
        if list(team.root.glob("runs/mine/checkpoints/*/checkpoint.json")):
            raise KeyboardInterrupt

    def train(**options):
        api.train(
            "photos", "mine", recipe="demo", settings=STORED | {"train.epochs": 4}, **team.place | options
        )

    with pytest.raises(KeyboardInterrupt):
        train(progress=stop)
    api.evaluate(team.first.run, "photos", split="val", **team.place)
    api.check(team.source, **team.place)
    features = sorted(team.root.rglob("*.arrow"))
    planted = plant(team.root, team.source, random.Random(seed))
    for path in [*planted, *files_in(team.root / "datasets")]:
        os.utime(path, (0, 0), follow_symlinks=False)
    before = state_of([*planted, *files_in(team.source)])

    train()
    assert state_of(before) == before  # already here, as a command that follows links may never end
    api.evaluate(team.first.run, "photos", split="val", **team.place)
    api.check(team.source, **team.place)
    flip_a_bit(features[0])
    api.verify(repair=True, **team.place)
    assert not features[0].exists()
    team.source = shutil.copytree(team.source, team.source.parent / "later/photos")
    team.add_photos(13)
    assert team.retrain(1, margin=0.99).outcome == "rejected"
    api.promote("mine", "streets", **team.place)
    assert api.du(**team.place).bytes
    assert len(api.inventory(**team.place).runs) == 3
    named = api.gc(keep=0, features=True, **team.place).foreign
    assert not any(path.exists() for path in features)
    assert not (team.root / "runs" / team.first.run / "run.json").exists()
    for name in [*team.runs(), *team.versions()]:
        with suppress(api.InputError):
            api.rm(name, **team.place)

    assert state_of(before) == before
    tidied = [team.root / "datasets/photos", team.root / "runs" / team.first.run]
    assert {str(path) for path in planted if any(map(path.is_relative_to, tidied))} <= set(named)


def test_a_users_file_with_the_name_of_another_reports_file_stays(team):
    def evaluate():
        return Path(api.evaluate(team.first.run, "photos", split="val", **team.place).report)

    report = evaluate()
    mine = [report.with_name(name) for name in ("summary.md", "scores.csv")]
    for path in mine:
        path.write_text("mine")
    evaluate()
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_another_programs_weights_among_the_runs_stay(tmp_path):
    (weights := tmp_path / "runs/bert/model/model.safetensors").parent.mkdir(parents=True)
    save_file({"weight": np.ones(3)}, weights, {"format": "pt"})
    assert api.rm("bert", workspace=tmp_path, progress=False).foreign == [str(weights)]
    assert weights.exists()


def test_a_run_and_a_data_set_go_whole(team):
    before = files_in(team.root)
    api.ingest(team.source, name="other", **team.place)
    api.stats("other", **team.place)
    api.train("other", "mine", recipe="demo", settings=STORED | {"model.crf": "discrete"}, **team.place)
    api.evaluate("mine", "other", split="val", scales=[0.5, 1], **team.place)
    api.show_potentials("mine", **team.place)
    (version,) = team.root.glob("datasets/other/versions/*")
    assert [api.rm(name, **team.place).foreign for name in ("mine", f"other@{version.stem}")] == [[], []]
    assert [path for path in files_in(team.root) if path.suffix != ".lock" and path not in before] == []
    assert [*team.root.glob("*/mine"), *team.root.glob("datasets/other")] == []


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parents[2].glob("released/*.tar.xz")), ids=lambda path: path.name
)
def test_all_that_a_release_wrote_can_be_removed(archive, tmp_path):
    with tarfile.open(archive) as content:
        content.extractall(tmp_path, filter="data")
    root = tmp_path / "workspace"
    assert api.verify(workspace=root, progress=False).damaged == []
    if (root / "retraining").exists():  # whose champion would be kept
        shutil.rmtree(root / "retraining")
    (root / "mlflow.db").unlink()  # so that no run is a champion
    names = [path.name for path in root.glob("runs/[!.]*")]
    names += [f"{path.parts[-3]}@{path.stem}" for path in root.glob("datasets/*/versions/*")]
    for name in names:
        assert api.rm(name, workspace=root, progress=False).foreign == []
    left = [path for kind in ("datasets", "runs", "mlflow-artifacts") for path in files_in(root / kind)]
    assert [path for path in left if path.suffix != ".lock"] == []


@pytest.mark.parametrize("folder", ["datasets/streets/photos", "datasets/streets", "runs/a", "logs"])
def test_a_source_among_the_workspaces_folders_is_refused(folder, tmp_path):
    source = write_scenes(tmp_path / folder, {"train": 2, "val": 1})
    (tmp_path / "link").symlink_to(source)
    for name in (source, tmp_path / "link", source.as_uri()):
        with pytest.raises(api.InputError, match="where scenelab keeps its own files"):
            api.ingest(name, name="streets", workspace=tmp_path, progress=False)
    beside = source.rename(tmp_path / "photos")
    assert api.ingest(beside, workspace=tmp_path, progress=False).splits == {"train": 2, "val": 1}


def test_a_source_that_was_ingested_from_its_data_sets_folder_stays(tmp_path):
    place = {"workspace": tmp_path, "progress": False}
    version = api.ingest(write_scenes(tmp_path / "source", {"train": 2}), name="streets", **place).version
    before = state_of(files_in((tmp_path / "source").rename(tmp_path / "datasets/streets/photos")))
    api.gc(**place)
    removal = api.rm(f"streets@{version}", **place)
    assert state_of(files_in(tmp_path / "datasets")) == before
    assert removal.foreign == sorted(map(str, before))


@pytest.mark.parametrize("linked", ["datasets", "datasets/photos", "datasets/photos/versions"])
def test_gc_follows_no_link_into_another_workspace(linked, tmp_path):
    first, second = ({"workspace": tmp_path / name, "progress": False} for name in ("first", "second"))
    for count in (2, 3):
        api.ingest(write_scenes(tmp_path / "photos", {"train": count}), **first)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    shutil.rmtree(link := tmp_path / "second" / linked)
    link.symlink_to(tmp_path / "first" / linked)
    before = state_of(files_in(tmp_path / "first"))
    removal = api.gc(keep=0, **second)
    assert state_of(before) == before
    assert (removal.removed, removal.foreign, api.verify(**second).damaged) == ([], [str(link)], [])


@pytest.mark.parametrize("database", ["copy", "original", "linked"])
def test_rm_in_a_copy_leaves_the_original_whole(team, database, tmp_path, monkeypatch):
    api.train("photos", "mine", recipe="demo", settings={"train.epochs": 1}, **team.place)
    copy = shutil.copytree(team.root, tmp_path / "copy")
    before = state_of(files_in(team.root))
    if database == "linked":
        (copy / "mlflow.db").unlink()
        (copy / "mlflow.db").symlink_to(team.root / "mlflow.db")
    else:
        folder = copy if database == "copy" else team.root
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    api.rm("mine", workspace=copy, progress=False)
    assert state_of(before) == before
    assert (len(list(copy.glob("mlflow-artifacts/models/*"))), (copy / "runs/mine").exists()) == (1, False)


def test_a_copy_logs_to_its_own_artifacts(team, tmp_path):
    copy = shutil.copytree(team.root, tmp_path / "copy")
    for workspace, split in ((team.root, "val"), (copy, "train")):
        api.evaluate(team.first.run, "photos", split=split, workspace=workspace, progress=False)
        (logged,) = workspace.glob("mlflow-artifacts/*/artifacts/evaluation/*")
        assert logged.name.startswith(split)


def test_on_a_server_only_the_workspace_that_made_a_run_removes_its_artifacts(
    team, mlflow_address, tmp_path, monkeypatch
):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_address)
    run = api.train("photos", "mine", recipe="demo", settings={"train.epochs": 1}, **team.place).mlflow_run_id
    (client := MlflowClient(mlflow_address)).log_text(run, "mine", "notes.txt")
    before = client.list_artifacts(run)
    api.rm("mine", workspace=shutil.copytree(team.root, tmp_path / "copy"), progress=False)
    assert client.list_artifacts(run) == before
    (left,) = api.rm("mine", **team.place).foreign
    assert [entry.path for entry in client.list_artifacts(run)] == [left.rpartition("/")[2]] == ["notes.txt"]
