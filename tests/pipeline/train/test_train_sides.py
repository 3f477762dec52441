"""Classes that differ only in their side are not mirrored into each other."""

import pytest
from scenes import write_scenes

from scenelab import api


@pytest.mark.parametrize(
    ("classes", "is_flipped"),
    [("left lung,right lung", False), ("l_eye,r_eye", False), ("left luggage,right of way", True)],
)
def test_a_left_and_a_right_class_turn_flipping_off(tmp_path, classes, is_flipped):
    source = write_scenes(tmp_path / "source", {"train": 2})
    (source / "classes.txt").write_text("\n".join(["background", *classes.split(",")]))
    place = {"workspace": tmp_path / "workspace", "progress": False}
    api.ingest(source, **place)
    model = api.train("source", "first", recipe="demo", settings={"train.epochs": 1}, **place).model
    assert api.load_model(model).card.recipe.data.flip == is_flipped
