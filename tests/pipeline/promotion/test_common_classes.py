import numpy as np
import pytest

from scenelab.pipeline.promotion.common_classes import CommonClasses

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
