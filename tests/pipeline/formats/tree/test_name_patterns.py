import pytest

from scenelab.pipeline.formats.tree.name_patterns import match_names, shared_pattern

IDS = [1, 7, 21, 98, 100]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("tile_{}", "mask_{}"),
        ("{}_training", "{}_manual1"),
        ("t{:03}", "man_seg{}"),
        ("case_{}_0000", "case_{}"),
        ("site/top_area{0}_x{0}_RGB", "site/Area{0}_x{0}_classes"),
    ],
)
def test_names_pair_by_what_varies(image, label):
    matches = match_names([image.format(id) for id in IDS], [label.format(id) for id in IDS[::-1]])
    assert sorted(matches) == [(place, len(IDS) - 1 - place) for place in range(len(IDS))]


def test_a_missing_file_does_not_shift_the_others():
    assert sorted(match_names(["t1", "t2", "t3"], ["m2", "m3", "m4"])) == [(1, 0), (2, 1)]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (["left_1", "left_2", "right_1", "right_2"], ["m_1", "m_2"]),
        (["t_1", "t_2"], ["1_manual1", "2_manual1", "1_manual2", "2_manual2"]),
        (["a/t_1", "a/t_2"], ["b/m_1", "b/m_2"]),
        (["cat_1", "cat_2"], ["dog_2", "dog_3"]),
    ],
)
def test_names_that_do_not_decide_stay_unpaired(images, labels):
    assert match_names(images, labels) == []


def test_the_pattern_is_put_in_words():
    assert list(map(str, shared_pattern("21_training", "21_manual1"))) == ["{id}_training", "{id}_manual1"]
