from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scenes import listed

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.layouts.camvid import standard_split


def test_index_labels_have_11_for_void(tmp_path):
    for folder, values in (("val", [[0, 0, 0]]), ("valannot", [[0, 10, 11]])):
        (tmp_path / folder).mkdir()
        Image.fromarray(np.array(values, np.uint8)).save(tmp_path / folder / "a.png")
    (sample,) = listed(tmp_path).samples
    assert (sample.split, sample.read_label(sample.label).tolist()) == ("val", [[0, 10, -1]])


def test_colour_labels_forgive_only_a_few_stray_pixels(tmp_path):
    (tmp_path / "label_colors.txt").write_text("128 0 192\tLaneMkgsDriv\n192 128 64\t\tChild\n")
    mask = np.full((50, 50, 3), (128, 0, 192), np.uint8)
    mask[0, :2] = (192, 128, 64), (1, 2, 3)
    for name in ("Seq05VD_f00000.png", "Seq05VD_f00000_L.png"):
        Image.fromarray(mask).save(tmp_path / name)
    (sample,) = listed(tmp_path).samples
    assert (sample.split, sample.read_label(sample.label)[0, :3].tolist()) == ("test", [-1, -1, 3])
    mask[1] = 1, 2, 3
    Image.fromarray(mask).save(sample.label)
    with pytest.raises(InputError, match=r"51 pixels.*\(1, 2, 3\)"):
        sample.read_label(sample.label)


def test_frame_names_give_the_standard_split(real_data):
    samples = listed(real_data / "camvid").samples
    assert Counter(sample.split for sample in samples) == {"train": 367, "val": 101, "test": 233}
    assert all(standard_split(sample.id) == sample.split for sample in samples)


def test_colour_labels_agree_with_segnets(real_data):
    segnet = {sample.id: sample for sample in listed(real_data / "camvid").samples}
    samples = listed(real_data / "samples/camvid-colour").samples
    assert len(samples) == 3
    for sample in samples:
        theirs = segnet[sample.id].read_label(segnet[sample.id].label)
        assert (sample.read_label(sample.label)[1::2, ::2] == theirs).mean() > 0.995


def test_segnets_own_files_are_read(real_data):
    samples = listed(real_data / "samples/camvid-segnet").samples
    assert [sample.read_label(sample.label).shape for sample in samples] == [(360, 480)] * 17
