import os
import shutil

import pytest
from scenes import TINY, write_scenes
from teams import Team

from scenelab import api
from scenelab.pipeline.storage.users import in_use, unused


@pytest.fixture(scope="module")
def weeks(first_champion, tmp_path_factory):
    """Three champions and then two rejected challengers, each on its own version of the data."""
    team, results = Team(shutil.copytree(first_champion[0], tmp_path_factory.mktemp("weeks") / "a")), []
    for week in range(4):
        team.add_photos(13 + week)
        results.append(team.retrain(1, margin=0.99))
        if week < 2:
            api.promote(results[-1].run, "streets", **team.place)
    return team, [first_champion[1], *results]


@pytest.fixture
def aged(weeks, tmp_path):
    return Team(shutil.copytree(weeks[0].root.parent, tmp_path / "team")), weeks[1]


def test_gc_keeps_the_champion_its_rollback_and_the_last_challenger(aged):
    team, results = aged
    before, planned = api.du(**team.place).bytes, api.gc(dry_run=True, **team.place)
    assert (len(team.runs()), api.gc(keep_days=1, **team.place).removed) == (5, [])
    done = api.gc(**team.place)
    assert (done.removed, done.foreign) == (planned.removed, [])
    assert before - api.du(**team.place).bytes == pytest.approx(done.bytes, rel=0.02)
    assert team.runs() == {results[n].run for n in (1, 2, 4)}
    assert team.versions() == {results[n].dataset for n in (1, 2, 4)}
    assert [entry.version for entry in api.inventory(**team.place).models] == [2, 3]
    assert (api.verify(**team.place).damaged, api.gc(**team.place).removed) == ([], [])
    assert api.rollback("streets", **team.place).champion == 2
    assert api.evaluate("models:/streets@champion", results[2].dataset, split="val", **team.place).images


def test_a_registry_is_rebuilt_with_gaps_where_gc_has_removed_versions(aged, tmp_path):
    team, results = aged
    api.gc(keep=0, **team.place)
    team.place["workspace"] = shutil.copytree(team.root, tmp_path / "moved", ignore=lambda *_: ["mlflow.db"])
    assert api.gc(keep=0, **team.place).removed == []
    assert api.restore("streets", **team.place).outcome == "restored"
    assert [part.name for part in api.gc(keep=0, **team.place).removed] == ["lost models"]
    assert api.load_model("models:/streets@champion", workspace=team.place["workspace"]).classes
    assert [(m.version, m.champion, m.run) for m in api.inventory(**team.place).models] == [
        (3, True, results[2].run)
    ]


def test_gc_during_a_retraining_leaves_its_model_and_its_data_alone(aged):
    (team, _), seen = aged, []

    def progress(stage, done, total, detail):
        if stage == "Training" and not seen:
            seen.append(api.gc(keep=0, **team.place))

    assert team.retrain(2, margin=0.99, progress=progress).outcome == "rejected"
    assert (seen[0].removed, {"photos", "streets"} <= set(seen[0].in_use)) == ([], True)


def test_rm_refuses_what_is_needed_and_removes_the_rest(aged):
    team, results = aged
    for name, reason in {
        results[2].run: "it is models:/streets@champion",
        results[1].run: "a rollback of streets returns to it",
        results[2].dataset: "it holds a reference",
        results[4].dataset: "what the name photos stands for",
        "photos": "no run of this name",
        "../datasets": "no run of this name",
    }.items():
        with pytest.raises(api.InputError, match=reason):
            api.rm(name, **team.place)
    with in_use(team.root / "runs" / results[3].run), pytest.raises(api.InputError, match="a running job"):
        api.rm(results[3].run, **team.place)
    for name in (results[3].run, results[3].dataset):
        assert api.rm(name, **team.place).bytes > 0
    assert (len(team.runs()), len(team.versions()), api.verify(**team.place).damaged) == (4, 4, [])


def test_a_bucket_is_tidied_too_and_a_named_run_keeps_its_data_and_its_features(team, bucket):
    place, stored = (
        {"workspace": bucket, "progress": False},
        ["train.freeze=encoder", "train.frozen_features=stored"],
    )
    versions = [api.ingest(team.source, **place).version]
    api.train("photos", "mine", recipe="demo", settings=[*TINY, *stored, "data.flip=false"], **place)
    for name in ("00", "01"):
        for path in team.source.glob(f"*/train/{name}.png"):
            path.unlink()
        versions.append(api.ingest(team.source, **place).version)
    assert [part.name for part in api.gc(keep=0, **place).removed] == [f"photos@{versions[1]}"]
    with in_use(bucket.dataset("photos")), unused(bucket.dataset("photos")) as is_free:
        assert not is_free
    for path in (mine := [bucket.run("mine") / "notes.txt", bucket.dataset("photos") / "shards/x.parquet"]):
        path.write_bytes(b"mine")
    assert api.rm("mine", **place).foreign == [str(mine[0])]
    assert {part.kind for part in api.gc(keep=0, **place).removed} == {"data version", "features"}
    for path in mine:
        assert path.read_bytes() == b"mine"
        path.unlink()
    assert {part.kind for part in api.du(**place).contents} == {"data set", "features"}
    assert api.verify(**place).damaged == []


def test_a_persons_own_runs_links_and_files_are_left_alone(team):
    champion, dated = team.root / "runs" / team.first.run, "streets-20200101"
    api.train("photos", dated, recipe="demo", settings={"train.epochs": 1}, **team.place)
    (shutil.copytree(champion, team.root / "runs/backup") / "photos").symlink_to(team.source)
    (team.root / "runs/best").symlink_to(champion)
    (team.root / "logs").mkdir()
    for name in ("runs/notes.txt", "logs/audit.log", "logs/20200101-000000-train-1.log"):
        (team.root / name).write_text("old")
    for path in team.root.rglob("*"):
        os.utime(path, (0, 0))
    assert [(part.kind, part.bytes) for part in api.gc(keep=0, **team.place).removed] == [("logs", 3)]
    for name, link in (("backup", "runs/backup/photos"), ("best", "runs/best")):
        assert api.rm(name, **team.place).foreign == [str(team.root / link)]
    assert os.listdir(team.root / "runs/backup") == ["photos"]
    assert team.runs() == {team.first.run, dated, "notes.txt", "backup", "best"}
    assert (team.retrain(1).outcome, api.verify(**team.place).damaged) == ("unchanged", [])


def test_the_record_of_made_splits_goes_with_the_last_version(tmp_path):
    place = {"workspace": tmp_path / "workspace", "progress": False}
    versions = []
    for images in (10, 12):
        source = write_scenes(tmp_path / "photos", {"train": images})
        (source / "dataset.yaml").write_text("validation: 0.2")
        versions.append(api.ingest(source, **place).version)
    folder = tmp_path / "workspace/datasets/photos"
    assert (folder / "splits.json").exists()
    assert [api.rm(f"photos@{version}", **place).foreign for version in versions] == [[], []]
    assert not folder.exists()
