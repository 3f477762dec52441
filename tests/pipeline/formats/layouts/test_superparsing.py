import numpy as np
import pytest
from PIL import Image
from scenes import listed, named_labels
from scipy.io import savemat

from scenelab.models.errors import InputError


def add(root, name, values, names):
    image, label = root / "Images" / f"{name}.jpg", root / "LabelsSemantic" / f"{name}.mat"
    for path in (image, label):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (len(values), 1)).save(image)
    savemat(label, {"S": np.array([values]), "names": np.array([names], object)})


@pytest.fixture
def barcelona(tmp_path):
    add(tmp_path, "day/a", [1, 2, 0, -1], ["sky", "road"])
    add(tmp_path, "night/a", [1.0, 2.0, 3.0], ["road", "traffic light", "sky"])
    add(tmp_path, "night/b.v2", [1], ["sky"])
    (tmp_path / "TestSet1.txt").write_bytes(b"night\\a.jpg\r\n")
    (tmp_path / "ValSet1.txt").write_text("night/b.v2.jpg")
    return tmp_path


def test_classes_are_matched_by_name(barcelona):
    listing = listed(barcelona)
    assert listing.classes == ["sky", "road", "traffic light"]
    assert [(s.split, s.id, s.read_label(s.label).tolist()) for s in listing.samples] == [
        ("train", "day/a", [[0, 1, -1, -1]]),
        ("test", "night/a", [[1, 2, 0]]),
        ("val", "night/b.v2", [[0]]),
    ]


def test_a_value_past_the_names_is_refused(barcelona):
    add(barcelona, "day/a", [3], ["sky", "road"])
    sample = listed(barcelona, format="barcelona").samples[0]
    with pytest.raises(InputError, match=r"a\.mat: the value 3"):
        sample.read_label(sample.label)


@pytest.mark.parametrize(
    ("name", "cause"), [("TestSet1.txt", "not in Images"), ("LabelsSemantic/day/a.mat", "decoded")]
)
def test_a_bad_file_is_named(barcelona, name, cause):
    (barcelona / name).write_text("day\\gone.jpg")
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        named_labels(barcelona)
