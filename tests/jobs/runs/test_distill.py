import shutil

import numpy as np
import pytest
from scenes import TINY, relabel, write_scenes

from scenelab import api
from scenelab.models.model import Model
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.features import teacher as teach
from scenelab.pipeline.provenance.record import Provenance
from scenelab.pipeline.storage.workspace import Workspace

STUDENT = {"recipe": "demo", "settings": TINY}


@pytest.fixture
def place(team):
    """Its data set is `photos`, and the run `teacher` has learned it from `train` and `val`."""
    settings = [*TINY, "train.optimizer=adamw", "train.lr=0.01", "data.train_splits=[train,val]"]
    api.train("photos", "teacher", recipe="demo", settings=settings, **team.place)
    return team.place


def counted_passes(monkeypatch):
    passes, own = [], teach.soft_labels
    monkeypatch.setattr(teach, "soft_labels", lambda *given: passes.append(1) or own(*given))
    return passes


def test_the_teacher_runs_once_and_what_it_saw_counts_as_seen(place, monkeypatch, tmp_path):
    passes, workspace = counted_passes(monkeypatch), Workspace.at(place["workspace"])
    result = api.distill("teacher", "photos", **STUDENT, **place)
    assert len(passes) == 12
    assert result.student.mean_iou == result.evaluate.mean_iou
    assert result.teacher.mean_iou == api.evaluate("teacher", "photos", split="val", **place).mean_iou
    assert (result.evaluate.flattered, result.evaluate.seen) == (True, {"trained_on": 10})
    assert len(Provenance.read(workspace.run(result.train.run) / "model/provenance.json").seen.looks) == 22
    assert api.distill("teacher", "photos", **STUDENT, **place).train.resumed_from_epoch == 3

    more = write_scenes(tmp_path / "more", {"train": 5}, seed=1) / "images"
    wider = api.distill("teacher", "photos", unlabelled=more, **STUDENT, **place)
    assert (len(passes), wider.evaluate.dataset) == (12 + 5, result.evaluate.dataset)
    assert wider.train.losses != result.train.losses
    api.gc(**place)
    assert len(list(workspace.root.glob("datasets/photos/features/*/*/*.arrow"))) == 12 + 5
    assert api.verify(**place).is_sound


def test_a_student_learns_from_its_teacher_where_the_labels_say_otherwise(team, place):
    relabel(team.source, [1, 2, 0])
    api.ingest(team.source, **place)
    photo, agreements = team.source / "images/val/00.png", []
    for weight in (0, 20):
        settings = [*TINY, "train.optimizer=adamw", "train.lr=0.01", f"loss.distillation={weight}"]
        student = api.train(
            "photos", f"w{weight}", recipe="demo", settings=[*settings, "train.teacher=teacher"], **place
        )
        both = Model.load(student.model), api.load_model("teacher", workspace=team.root)
        agreements.append(np.equal(*(model.predict(photo) for model in both)).mean())
    assert agreements[0] < 0.4 < 0.8 < agreements[1]


def test_a_stopped_student_resumes_without_its_teacher_but_never_with_another(team, place):
    def stop(stage, done, total, detail):
        if stage == "Training" and done == total:
            raise KeyboardInterrupt

    own = {"recipe": "demo", "settings": [*TINY, "train.teacher=teacher"], "workspace": team.root}
    unbroken = api.train("photos", "unbroken", **own, progress=False)
    with pytest.raises(KeyboardInterrupt):
        api.train("photos", "student", **own, progress=stop)
    with pytest.raises(api.InputError, match="student learns from it"):
        api.rm("teacher", **place)
    shutil.rmtree(team.root / "runs/teacher")
    features = (team.root / "datasets/photos/features").rename(team.root / "aside")
    api.train("photos", "teacher", recipe="demo", settings=TINY, **place)
    with pytest.raises(api.InputError, match="no longer the teacher"):
        api.train("photos", "student", **own, progress=False)
    shutil.rmtree(team.root / "runs/teacher")
    features.rename(team.root / "datasets/photos/features")
    assert api.train("photos", "student", **own, progress=False).losses == unbroken.losses


def test_a_teacher_must_know_every_class_and_have_room(team):
    with pytest.raises(api.InputError, match=r"raise execution\.max_feature_gb"):
        api.distill(
            team.first.run,
            "photos",
            recipe="demo",
            settings=["execution.max_feature_gb=0.00005"],
            **team.place,
        )
    (team.source / "classes.txt").write_text("sky\nbush\n=ROAD")
    api.ingest(team.source, **team.place)
    with pytest.raises(api.InputError, match="models:/streets/1: this teacher has no class named 'bush', so"):
        api.distill("models:/streets@champion", "photos", **STUDENT, **team.place)


def test_a_retraining_trains_a_teacher_and_promotes_its_student(team):
    student = api.load_recipe(
        "demo", {"train.epochs": 6, "train.batch_size": 2, "model.hidden": 2, "data.train_splits": "val"}
    )
    result = team.retrain(student=student)
    recipe = api.load_model("models:/streets@champion", workspace=team.root).card.recipe
    teacher = api.load_model(recipe.train.teacher, workspace=team.root).card.recipe
    assert (result.outcome, recipe.model.hidden, teacher.model.hidden) == ("promoted", 2, 4)
    assert recipe.data.train_splits == ("train",)
    assert team.retrain(student=student).outcome == "unchanged"


@pytest.mark.slow
def test_both_engines_store_the_same_soft_labels(workspace, dataset, trained, ray_address):
    key, stored = teach.Teacher.of(workspace, "first", dataset).key, []
    for engine in ("local", "ray"):
        recipe = api.load_recipe("demo", {"train.teacher": "first"}).provisional()
        context = Context(workspace, Resources(engine, workers=1))
        folder = teach.teach(context, context.executor(), dataset, recipe, key).cache.folder
        stored.append({path.name: path.read_bytes() for path in folder.glob("*/*")})
        shutil.rmtree(folder)
    assert (len(stored[0]), stored[0]) == (9, stored[1])
