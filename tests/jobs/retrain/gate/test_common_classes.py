import base64

import numpy as np
import pytest

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.data_checks import Change
from scenelab.jobs.retrain.gate.rule import Limits
from scenelab.pipeline.data.photo_index import IndexedPhoto, PhotoIdentity
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.provenance.record import Snapshot

OLD = ["sky", "car", "bus"]


def between(new, flows):
    """`flows` gives pixels by their old and their new class, with None for void."""
    moved = np.zeros((len(OLD) + 1, len(new) + 1), int)
    for (before, now), pixels in flows.items():
        moved[[*OLD, None].index(before), [*new, None].index(now)] = pixels
    return CommonClasses.between(OLD, new, moved), moved


@pytest.mark.parametrize(
    ("new", "flows", "changes"),
    [
        (["bus", "sky", "car"], {}, []),
        (["Sky", "car", "bus"], {}, ["'sky' became 'Sky'"]),
        (["sky", "auto", "bus"], {("car", "auto"): 95, ("car", "bus"): 5}, ["'car' became 'auto'"]),
        (["sky", "van"], {("car", "van"): 90, ("bus", "van"): 9}, ["'car', 'bus' became 'van'"]),
        (["sky", "car"], {("car", "car"): 90, ("bus", "car"): 9}, ["'car', 'bus' became 'car'"]),
        ([*OLD, "van"], {("car", "car"): 99, ("car", "van"): 2}, ["'car' became 'car', 'van'"]),
        (["a", "b", "car", "bus"], {("sky", "a"): 5, ("sky", "b"): 5}, ["'sky' became 'a', 'b'"]),
        ([*OLD, "snow"], {("car", "snow"): 5, ("bus", "snow"): 5}, ["'snow' is new"]),
        ([*OLD, "dog"], {(None, "dog"): 9, ("sky", "dog"): 1}, ["'dog' is new"]),
        (["sky", "car"], {("bus", None): 9}, ["'bus' is gone"]),
        (["sky", "car", "a"], {("bus", None): 9, ("bus", "a"): 1}, ["'a' is new", "'bus' is gone"]),
        (["sky", "auto", "bus"], {}, ["'auto' is new", "'car' is gone"]),
    ],
)
def test_classes_are_followed_by_their_name_or_else_by_their_pixels(new, flows, changes):
    assert between(new, flows)[0].changes() == changes


def test_a_merge_is_no_relabelling_but_a_swap_or_an_erasure_is():
    classes, moved = between(
        ["sky", "van"], {("car", "van"): 6, ("bus", "van"): 1, ("sky", "van"): 2, ("sky", None): 1}
    )
    assert classes.relabelled_share(moved) == pytest.approx(0.3)
    classes, moved = between(OLD, {("car", "bus"): 5, ("bus", "car"): 5, (None, "sky"): 90})
    assert (classes.changes(), classes.relabelled_share(moved)) == ([], 1)


def change(before, now, pixels_before):
    """Of one photo whose labels are these rows."""
    old, new = (base64.b64encode(encode_labels(np.array([labels]), 3)).decode() for labels in (before, now))
    return Change.between(
        Snapshot(reference="a", pixels=dict(zip(OLD, pixels_before, strict=True)), sketches={"photo": old}),
        Snapshot(reference="b", pixels=dict.fromkeys(OLD, 9)),
        [IndexedPhoto(PhotoIdentity("photo", ""), sketch=new)],
    )


def test_a_class_that_the_champion_lists_but_never_learned_is_not_common():
    assert change([0, 1, -1], [0, 1, 2], [9, 9, 0]).classes.changes() == ["'bus' is new"]
    assert change([0, 1, 1], [0, 1, 2], [9, 9, 0]).classes.changes() == ["'car' became 'car', 'bus'"]


def test_two_small_classes_that_are_swapped_are_objected_to():
    sky = [0] * 999
    (objection,) = change(sky + [1, 2] * 10, sky + [2, 1] * 10, [9, 9, 9]).objections(Limits())
    assert "pixels of 'car', 'bus' are gone or have changed class" in objection
