import pytest
from scenes import found, listed, write_scenes

from scenelab.models.errors import InputError


@pytest.fixture
def source(tmp_path):
    return write_scenes(tmp_path, {"train": 4, "test": 2})


@pytest.mark.parametrize(
    "entries",
    [
        "[train/01, 03]",
        "[images/train/01.png, 03.png]",
        "['images\\train\\01.png', train/03]",
        "wrong labels.txt",
    ],
)
def test_excluded_images_are_left_out_without_a_warning(source, entries):
    (source / "wrong labels.txt").write_bytes("\ufeff# by the audit\r\ntrain/01 \r\n\r\n03\r\n".encode())
    before = found(source).keys()
    (source / "dataset.yaml").write_text(f"exclude: {entries}")
    assert {f"{s.split}/{s.id}" for s in listed(source).samples} == {
        "train/00",
        "train/02",
        "test/00",
        "test/01",
    }
    assert found(source).keys() <= before


def test_an_ambiguous_entry_is_refused_and_an_unknown_one_is_warned_of(source):
    (source / "dataset.yaml").write_text("exclude: [01]")
    with pytest.raises(InputError, match=r"(?s)fits several images.*test/01 or train/01"):
        listed(source)
    (source / "dataset.yaml").write_text("exclude: [1]")
    assert "'1', in `exclude`, is no image" in found(source)["assumptions"].text()


def test_a_photo_without_a_mask_can_be_excluded_and_val_means_val_where_there_is_one(source):
    write_scenes(source, {"val": 1})
    (source / "labels/train/03.png").unlink()
    (source / "dataset.yaml").write_text("exclude: [03.png, val/02]")
    assert [sample.id for sample in listed(source).samples if sample.split == "train"] == ["00", "01", "02"]
