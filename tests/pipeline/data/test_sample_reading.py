import layouts
import numpy as np
import pytest
from layouts import DRAWN, photo, save
from readings import ABC, by_id, errors_of, exif, ingested, planar, tiff, warnings_of

from scenelab.models.images.rasters import turn

SQUARE = DRAWN[:, :12]


def write_turned(root, labels, orientation, **mask_options):
    """The photo's red is its label, as both are stored."""
    save(root, "images/a.png", np.dstack([labels * 100] * 3), exif=exif(orientation))
    save(root, "masks/a.png", labels, **mask_options)
    save(root, "classes.txt", ABC)
    return root


def fits(root):
    ((_, sample),) = by_id(ingested(root)).values()
    return np.array_equal(np.asarray(sample.image)[..., 0], sample.labels * 100)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turn_that_may_part_photo_and_label_is_a_warning_and_one_line_settles_it(tmp_path, orientation):
    source = write_turned(tmp_path / "source", SQUARE, orientation)
    assert f"a.png: its EXIF orientation ({orientation})" in warnings_of(source)
    assert not fits(source)
    save(source, "dataset.yaml", "exif: ignored")
    assert (warnings_of(source), fits(source)) == ("", True)


def test_a_turn_that_the_size_or_the_masks_own_tag_confirms_is_no_warning(tmp_path):
    source = write_turned(tmp_path / "source", DRAWN, 6)
    assert "exif: ignored" in errors_of(source)
    save(source, "masks/a.png", np.ascontiguousarray(turn(DRAWN, 6)))
    assert (warnings_of(source), fits(source)) == ("", True)
    write_turned(source, DRAWN, 3, exif=exif(3))
    assert (warnings_of(source), fits(source)) == ("", True)
    assert "masks/a.png: its EXIF" in warnings_of(write_turned(source, DRAWN, 1, exif=exif(3)))


def test_polygons_without_a_size_cannot_confirm_any_turn(tmp_path):
    layouts.yolo(source := tmp_path / "source")
    (source / "train/images/a.jpg").unlink()
    save(source, "train/images/a.png", np.dstack([DRAWN * 100] * 3), exif=exif(6))
    assert "EXIF orientation (6)" in warnings_of(source)
    save(source, "dataset.yaml", "exif: ignored")
    assert (warnings_of(source), fits(source)) == ("", True)


FOURTH = np.dstack([photo(0), photo(1)[..., 0]])
BANDS = {
    "tagged as alpha": (tiff(FOURTH, photometric="rgb", extrasamples=["unassalpha"]), 4),
    "tagged as data": (tiff(FOURTH, photometric="rgb", extrasamples=["unspecified"]), 4),
    "PNG": (FOURTH, 4),
    "five of 16 bits": (planar(np.dstack([photo(0), photo(1)[..., :2]]) * np.uint16(257), photometric=1), 5),
}


@pytest.mark.parametrize(("content", "bands"), BANDS.values(), ids=BANDS)
def test_no_band_is_dropped_in_silence(tmp_path, content, bands, caplog):
    source = write_turned(tmp_path / "source", DRAWN, 1)
    for name in "bc":  # so that most photos are RGB
        save(source, f"images/{name}.png", photo(ord(name)))
        save(source, f"masks/{name}.png", DRAWN)
    save(source, "images/a.png", content)
    for _ in range(2):  # the second ingest decodes nothing
        caplog.clear()
        assert np.array_equal(by_id(ingested(source))["a"][1].image, photo(0))
        assert f"it has {bands} bands, and only the first three are read" in caplog.text
    assert "Unchanged: 3" in caplog.text
