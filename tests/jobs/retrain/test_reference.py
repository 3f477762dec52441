"""The gate judges on the champion's labels too, and holds whatever changes what callers rely on."""

import shutil

import numpy as np
import pytest
import tifffile
from damages import CLASSES, SPLITS, Damage, Drill, add_scenes, is_worse, retrain
from PIL import Image

from scenelab import api

BACKGROUND, SKY, CAR, PERSON = range(4)


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    return Drill(tmp_path_factory.mktemp("drill"), epochs=4)


@pytest.fixture
def folder(drill, tmp_path):
    return drill.copy(tmp_path.name)


def damage(folder, kind):
    kind.apply(folder / "source", np.random.default_rng(5))


def lose_person(folder):
    damage(folder, Damage("merge", PERSON, BACKGROUND))
    (folder / "source/classes.txt").write_text("\n".join(CLASSES[:PERSON]))


def reorder(folder):
    damage(folder, Damage("swap", CAR, PERSON))
    (folder / "source/classes.txt").write_text("\n".join([*CLASSES[:CAR], "person", "car"]))


def as_tiffs(folder, convert, **tags):
    for path in list(folder.glob("source/images/*/*")):
        tifffile.imwrite(path.with_suffix(".tif"), convert(np.asarray(Image.open(path))), **tags)
        path.unlink()


def add_bands(folder):
    as_tiffs(folder, lambda rgb: rgb[..., [0, 1, 2, 0, 1]], photometric="minisblack", planarconfig="contig")


CHANGES = {
    "'background', 'person' became 'background'": lose_person,
    "the index of 'person', 'car' has changed": reorder,
    "and were grey or RGB": add_bands,
    "more than 8 bits, and had 8 bits": lambda f: as_tiffs(f, lambda rgb: rgb.astype(np.uint16) * 257),
    "the pixel size is 5 µm": lambda f: as_tiffs(f, np.array, resolution=(2000, 2000), resolutionunit=3),
    "collapses for 'background', 'sky'": lambda f: damage(f, Damage("swap", BACKGROUND, SKY, "*/*", 1, True)),
    "the champion's mean IoU is": lambda f: damage(f, Damage("swap", BACKGROUND, SKY, "*/added*")),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_of_meaning_is_held_before_any_training(folder, reason):
    CHANGES[reason](folder)
    result = retrain(folder)
    assert (result.outcome, result.champion, result.run) == ("held", 1, None)
    assert (reason in result.reason, "--accept-data" in result.override) == (True, True)


@pytest.mark.slow
def test_a_deliberate_change_is_accepted_until_it_is_rolled_back(folder):
    lose_person(folder)
    assert retrain(folder, accept_data=True).outcome == "promoted"
    api.rollback("streets", workspace=folder / "workspace")
    again = retrain(folder, seed=1)
    assert (again.outcome, again.run) == ("held", None)


def test_a_challenger_that_wins_on_wrong_labels_loses_on_the_reference(drill, folder):
    damage(folder, Damage("swap", CAR, PERSON, is_saved_again=True))
    result = retrain(folder, max_relabelled=1, max_lost_class=1)
    assert result.verdict.gain.low > 0.1
    assert (result.outcome, result.champion) == ("held", 1)
    assert f"of the reference {drill.first.dataset}, 'person' falls" in result.reason
    accepted = retrain(folder, accept_data=True)
    assert (accepted.outcome, accepted.run) == ("promoted", result.run)


def test_photos_that_the_challenger_has_trained_on_are_no_reference(folder):
    for path in list(folder.glob("source/*/val/*")):
        path.rename(path.parents[1] / "train" / f"was-val-{path.name}")
    add_scenes(folder / "source", {"val": SPLITS["val"]}, np.random.default_rng(5), "new")
    result = retrain(folder, epochs=3)
    assert (result.outcome, "it has trained on photos of the reference" in result.reason) == ("held", True)


@pytest.mark.slow
def test_changed_labels_are_held_if_the_reference_is_gone(folder):
    shutil.rmtree(folder / "workspace/datasets")
    damage(folder, Damage("swap", CAR, PERSON, is_saved_again=True))
    result = retrain(folder)
    assert (result.outcome, "nothing vouches for the new labels" in result.reason) == ("held", True)


def test_the_first_labels_stay_a_reference_that_gc_and_rm_spare(drill, folder):
    place = {"workspace": folder / "workspace", "progress": False}
    add_scenes(folder / "source", {"val": 1}, np.random.default_rng(5), "second")
    second = retrain(folder, epochs=3)
    add_scenes(folder / "source", {"val": 1}, np.random.default_rng(6), "third")
    api.ingest(folder / "source", **place)
    api.gc(keep=0, **place)
    for version in (drill.first.dataset, second.dataset):
        with pytest.raises(api.InputError, match="it holds a reference"):
            api.rm(version, **place)
    third = retrain(folder, epochs=10)
    assert [scores.dataset for scores in third.verdict.references] == [second.dataset, drill.first.dataset]


@pytest.mark.parametrize("seed", [2, 76, 88])
def test_no_random_damage_leaves_the_champion_worse(drill, seed):
    _, result, challenger = drill.retrain(seed)
    assert result.outcome != "promoted" or not is_worse(challenger, drill.champion)
