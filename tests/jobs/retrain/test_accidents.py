"""What happens to a team in a year. None of it promotes a worse model, or stops the schedule."""

import os
import shlex
import shutil
import time

import pytest
from scenes import CLASSES, relabel

from scenelab import api
from scenelab.pipeline.provenance.record import Provenance
from scenelab.pipeline.tracking.run_folder import RunRecord

RUINOUS = {"train.lr": 1e-9, "train.seed": 3}


def test_a_renamed_class_is_recognised_and_is_no_gain(team):
    (team.source / "classes.txt").write_text("\n".join([*CLASSES[:2], "street"]))
    result = team.retrain(1, RUINOUS)
    assert (result.outcome, result.champion) == ("rejected", 1)
    assert result.verdict.champion == pytest.approx(team.first.verdict.challenger)
    assert ("'=road' became 'street'" in result.reason, result.drift.distance) == (True, 0)


def test_a_class_that_validation_has_lost_is_guarded_by_the_reference_or_else_held(team):
    for path in team.source.glob("labels/val/*"):
        shutil.copy(path, path.parents[2] / "images/val" / path.name)  # other photos, which show no trees
    relabel(team.source, [0, 255, 2], "val")
    guarded = team.retrain(margin=0, max_class_drop=1, max_relabelled=1, max_lost_class=1)
    assert CLASSES[1] not in guarded.verdict.class_changes
    assert CLASSES[1] in guarded.verdict.references[0].class_changes
    api.rollback("streets", to=1, **team.place)

    unguarded = team.retrain(7, margin=0, max_class_drop=1, accept_data=True)
    assert (unguarded.outcome, unguarded.champion) == ("held", 1)
    assert f"too few of the images show {CLASSES[1]!r}" in unguarded.reason
    assert api.status("streets", **team.place).exit_status == 3
    assert shlex.split(unguarded.override)[1:5] == ["promote", unguarded.run, "--model", "streets"]
    api.promote(unguarded.run, "streets", **team.place)
    assert api.status("streets", **team.place).state == "ok"


def half_uploaded(source):
    for path in source.glob("*/train/0[0-5].png"):
        path.unlink()


@pytest.mark.parametrize(
    ("accident", "reason"),
    [
        (half_uploaded, "train has 6 images, and had 12"),
        (lambda source: relabel(source, [0, 255, 2], "train"), "all or most training pixels of 'tree"),
        (lambda source: relabel(source, [2, 1, 0]), "of the labelled pixels have changed class"),
    ],
)
def test_damaged_data_is_held_before_any_training(team, accident, reason):
    accident(team.source)
    result = team.retrain()
    assert (result.outcome, result.champion, team.runs()) == ("held", 1, {team.first.run})
    assert (reason in result.reason, "--accept-data" in result.override) == (True, True)


def test_data_that_was_accepted_stays_accepted(team):
    half_uploaded(team.source)
    assert team.retrain(1, accept_data=True, margin=0.99).outcome == "rejected"
    assert team.retrain(1, margin=0.98).outcome == "rejected"


def test_files_that_are_still_arriving_are_not_ingested(team):
    team.add_photos(14)
    for path in team.source.rglob("*.png"):  # as rsync leaves them
        os.utime(path, (0, time.time() - 9999))
    result = team.retrain(quiet_minutes=5)
    assert (result.outcome, team.versions()) == ("held", {team.first.dataset})
    assert "may still be arriving" in result.reason


def test_a_lost_registry_is_rebuilt_with_its_numbers_and_its_rollback(team, tmp_path):
    second = team.retrain()
    assert (second.outcome, second.champion) == ("promoted", 2)
    team.place["workspace"] = moved = shutil.copytree(
        team.root, tmp_path / "moved"
    )  # MLflow caches its stores
    (moved / "mlflow.db").write_bytes(b"")
    worse = team.retrain(1, RUINOUS, warm_start=False)
    assert (worse.outcome, worse.champion) == ("rejected", 2)
    assert worse.verdict.champion == pytest.approx(second.verdict.challenger)
    assert api.restore("streets", **team.place).outcome == "unchanged"
    assert api.rollback("streets", **team.place).champion == 1


def test_a_champion_that_cannot_be_rebuilt_is_not_replaced_by_a_first_model(team):
    (team.root / "mlflow.db").unlink()
    shutil.rmtree(team.root / "runs")
    for _ in range(2):
        result = team.retrain()
        assert (result.outcome, "no longer has that run" in result.reason) == ("held", True)


def test_a_deleted_data_version_changes_nothing_and_its_photos_stay_known(team):
    before = Provenance.read(team.root / "runs" / team.first.run / "model/provenance.json").seen
    shutil.rmtree(team.root / "datasets")
    for kind in ("images", "labels"):
        (team.source / kind / "train/00.png").rename(team.source / kind / "val/zz.png")
    result = team.retrain()
    assert (result.outcome, result.verdict.images) == ("promoted", team.first.verdict.images)
    assert Provenance.read(team.root / "runs" / result.run / "model/provenance.json").seen == before


def test_a_champion_whose_data_is_unknown_is_challenged_afresh(team):
    shutil.rmtree(team.root / "datasets")
    for path in team.root.rglob("provenance.json"):
        path.unlink()
    team.add_photos(13)
    result = team.retrain(accept_data=True)
    assert result.outcome == "promoted"
    assert api.load_model(result.run, workspace=team.root).card.recipe.train.init_from is None


def test_a_changed_rule_decides_again_without_training_and_the_page_tells_all(team):
    strict, same, usual, later = (team.retrain(margin=margin) for margin in (0.99, 0.99, 0.002, 0.99))
    assert [r.outcome for r in (strict, same, usual, later)] == [
        "rejected",
        "unchanged",
        "promoted",
        "unchanged",
    ]
    assert team.runs() == {team.first.run, strict.run}
    page = (team.root / "retraining/streets/history.html").read_text()
    assert [page.count(text) for text in ("margin of 99", "<b>promoted</b>", "gained most")] == [1, 2, 1]
    assert ("&amp; &lt;b&gt;" in page, "& <b>" in page) == (True, False)


def test_an_old_copy_of_the_database_does_not_bring_back_an_old_champion(team, tmp_path):
    better, backup = team.retrain(margin=0.99), (team.root / "mlflow.db").read_bytes()
    api.promote(better.run, "streets", **team.place)
    team.place["workspace"] = moved = shutil.copytree(team.root, tmp_path / "moved")
    (moved / "mlflow.db").write_bytes(backup)
    restored = api.restore("streets", **team.place)
    assert (restored.outcome, restored.champion, restored.run) == ("restored", 2, better.run)


def test_a_champion_whose_files_mlflow_has_lost_is_registered_anew_and_meets_its_challenger(team):
    strict = team.retrain(margin=0.99)
    shutil.rmtree(team.root / "mlflow-artifacts/models" / logged_model(team))
    result = team.retrain()
    assert (result.outcome, result.champion, result.run) == ("promoted", 3, strict.run)


def logged_model(team):
    return RunRecord.read(team.root / "runs" / team.first.run / "run.json").logged_model.removeprefix(
        "models:/"
    )


def test_a_damaged_database_is_explained(team):
    (team.root / "mlflow.db").write_bytes((team.root / "mlflow.db").read_bytes()[:9000])
    with pytest.raises(api.ExplainedError, match="its database is damaged"):
        team.retrain()
