"""One registered model's life: the tests share its four retrainings."""

import shutil
from types import SimpleNamespace

import pytest
from scenes import relabel, write_scenes

from scenelab import api
from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.retrain.by_hand import promote, roll_back
from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.decisions import Decision, Decisions, decisions_in, last_contest
from scenelab.jobs.retrain.gate.entries import entries
from scenelab.jobs.tidy.inventory import take_inventory
from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.provenance.record import seen_in
from scenelab.pipeline.tracking.model_lookup import trained_on
from scenelab.pipeline.tracking.registry import Registry

RECIPE = load_recipe(
    "demo", ["train.epochs=2", "train.batch_size=1", "model.hidden=8", "train.validate_every=9"]
)


def retrain(workspace, source, model, recipe, **options):
    return api.retrain(source, model, recipe=recipe, workspace=workspace, progress=False, **options)


@pytest.fixture(scope="module")
def life(workspace, tmp_path_factory):
    source = tmp_path_factory.mktemp("weekly") / "weekly"

    def once(train, table):
        write_scenes(source, {"train": train}, seed=1)
        relabel(source, table, "train")
        return retrain(workspace, source, "streets", RECIPE, accept_data=True)

    write_scenes(source, {"val": 10, "test": 2})
    first, same = once(1, [0, 1, 2]), once(1, [0, 1, 2])
    ruined, helped = once(8, [2, 0, 1]), once(24, [0, 1, 2])
    return SimpleNamespace(source=source, first=first, same=same, ruined=ruined, helped=helped)


def test_only_a_better_model_is_promoted(workspace, life):
    outcomes = [
        (result.outcome, result.champion) for result in (life.first, life.same, life.ruined, life.helped)
    ]
    assert outcomes == [("promoted", 1), ("unchanged", 1), ("rejected", 1), ("promoted", 2)]
    assert sum(name.startswith("streets-") for name in workspace.names("runs")) == 3
    card = api.load_model("models:/streets@champion", workspace=workspace.root).card
    assert card.recipe.train.init_from == "models:/streets/1"
    assert trained_on(workspace, card) == [(life.first.dataset, "train"), (life.helped.dataset, "train")]
    assert trained_on(workspace, card.model_copy(update={"ancestry": []})) == trained_on(workspace, card)


def test_the_reason_and_the_drift_are_recorded_either_way(workspace, life):
    registry = Registry(workspace, "streets")
    stored = [Decision.read(path) for path in sorted(registry.folder.glob("*.json"))][:3]
    assert [d.reason for d in stored] == [life.first.reason, life.ruined.reason, life.helped.reason]
    run = registry.client.get_run(
        api.load_model(life.ruined.run, workspace=workspace.root).card.mlflow_run_id
    )
    assert "does not exceed the margin" in run.data.tags["scenelab.reason"]
    trees = life.helped.drift.classes[1]
    assert trees.after.pixels > 9 * trees.before.pixels > 0
    assert life.helped.drift.distance > 0.01


def test_a_rollback_holds_until_the_data_changes(workspace, life):
    assert roll_back(workspace, "streets").champion == 1
    again = retrain(workspace, life.source, "streets", RECIPE)
    assert (again.outcome, again.champion) == ("unchanged", 1)
    with pytest.raises(InputError, match="version 1, replaced none"):
        roll_back(workspace, "streets")
    assert roll_back(workspace, "streets", 2).champion == 2
    listed = [(m.version, m.champion, m.run) for m in take_inventory(workspace).models if m.name == "streets"]
    assert listed == [(1, False, life.first.run), (2, True, life.helped.run)]


@pytest.mark.parametrize(("intended", "counts"), [(1, False), (2, True)])
def test_a_promotion_that_was_cut_off_counts_only_if_the_alias_moved(workspace, life, intended, counts):
    registry = Registry(workspace, "streets")
    path, decisions = registry.folder / "99990101-000000-000000.json", Decisions(registry)
    Decision(
        outcome="promoted", reason="", champion=intended, previous=None, inputs="cut", pending=True
    ).write(path)
    decisions.settle()
    assert (last_contest(decisions_in(registry.folder)).inputs == "cut", registry.champion()) == (counts, 2)
    path.unlink(missing_ok=True)


def test_overlapping_retrainings_do_not_run_twice(workspace, life):
    with (
        Registry(workspace, "streets").locked(),
        pytest.raises(InputError, match="another process is retraining"),
    ):
        retrain(workspace, life.source, "streets", RECIPE)


def test_a_photo_that_an_ancestor_trained_on_does_not_decide_under_any_name(workspace, life, tmp_path):
    source = shutil.copytree(life.source, tmp_path / "moved")
    for kind in ("images", "labels"):
        (source / kind / "train/00.png").rename(source / kind / "val/zz.png")
    context = Context(workspace)
    ingest(context, source, "moved")
    dataset = Dataset.open(workspace, "moved")
    moved = [(dataset.reference, "train")]
    labelled = [0, 1, 2, 3, 5, 6, 7, 8]
    classes = CommonClasses.same(dataset.manifest.classes)
    for trained, wanted in ((moved, [*labelled, 10]), ([*moved, (life.first.dataset, "train")], labelled)):
        assert [
            e.index for e in entries(context, dataset, "val", seen_in(context, trained), classes)
        ] == wanted


@pytest.mark.parametrize(
    "setting", ["data.val_split=test", "data.val_split=null", "data.train_splits=[train,val]"]
)
def test_it_never_decides_on_the_test_split_or_on_training_images(workspace, setting):
    with pytest.raises(InputError, match="promotion is decided on held-out images"):
        retrain(workspace, "demo", "streets", load_recipe("demo", [setting]))


def test_a_changed_recipe_trains_again_and_the_users_own_start_stands(workspace, life):
    settings = ["model.backbone=tiny", "train.epochs=1", f"train.init_from={life.first.run}"]
    promote(workspace, life.helped.run, "second")
    plain = retrain(workspace, life.source, "second", load_recipe("resnet18", settings))
    changed = retrain(workspace, life.source, "second", load_recipe("default", settings))
    assert changed.run not in (None, plain.run)
    trained = api.load_model(changed.run, workspace=workspace.root).card.recipe
    assert (trained.train.init_from, trained.model.upsampling) == (life.first.run, "guided")
