import numpy as np
import pytest
import tifffile
from PIL import Image
from rasters import make_field, write_fields, write_geotiff

from scenelab import api
from scenelab.models.images.labels import VOID
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace


def ingested(source):
    api.ingest(source, "fields", workspace=source.parent / "ws", progress=False)
    return Dataset.open(Workspace.at(source.parent / "ws"), "fields")


def checked(source):
    return api.check(source, workspace=source.parent / "ws", progress=False)


@pytest.mark.parametrize(
    ("count", "dtype", "channels"),
    [
        (2, "uint16", [0, 0, 0, 1]),
        (4, "uint8", [0, 1, 2, 3]),
        (5, "int16", range(5)),
        (16, "float32", range(16)),
    ],
)
def test_every_band_arrives_at_its_full_depth(tmp_path, count, dtype, channels):
    source = write_fields(tmp_path / "data", bands=count, dtype=dtype)
    dataset, result = ingested(source), checked(source)
    assert (result.bands, result.errors, result.warnings) == (count, [], [])
    black, white = np.transpose(dataset.manifest.levels.bands.ranges)
    stored = black + np.asarray(dataset.images(["train"])[0].picture) / 255 * (white - black)
    assert stored == pytest.approx(make_field(bands=count, dtype=dtype)[0][..., channels], rel=1e-5)


def test_statistics_are_of_the_measured_training_pixels_and_no_data_is_void(tmp_path):
    source, measured = write_fields(tmp_path / "data", {"train": 2, "val": 1}), []
    for seed in range(2):
        values = make_field(seed=seed)[0]
        values[:10] = 65535
        write_geotiff(source / f"train/images/{seed}.tif", values, nodata=65535)
        measured.append(values[10:].reshape(-1, 4))
    write_geotiff(source / "val/images/0.tif", 10 * make_field(seed=2)[0])
    dataset, measured = ingested(source), np.concatenate(measured)
    bands, sample = dataset.manifest.levels.bands, dataset.images(["train"])[0]
    black, span = np.array(bands.ranges)[:, 0], np.ptp(bands.ranges, axis=1)
    assert (black + span <= 4096).all()
    assert black + bands.mean * span == pytest.approx(measured.mean(0), rel=0.01)
    assert bands.std * span == pytest.approx(measured.std(0), rel=0.01)
    assert np.array_equal(np.flatnonzero((sample.labels == VOID).any(1)), np.arange(10))
    assert "band 4" in str(api.stats("fields", workspace=tmp_path / "ws", progress=False))


@pytest.mark.parametrize(
    ("yaml", "channels"),
    [
        ("bands: [Blue, Green, Red, NIR]", [2, 1, 0, 3]),
        ("use_bands: [1, 2, 4]", [0, 1, 3]),
        ("use_bands: 4", [3, 3, 3]),
        ("bands: [r, g, b, nir]\nshow_bands: [nir, r, g]", [3, 0, 1, 2]),
    ],
)
def test_dataset_yaml_chooses_the_bands_and_so_the_version(tmp_path, yaml, channels):
    usual = ingested(write_fields(tmp_path / "data", dtype="uint8"))
    dataset = ingested(write_fields(tmp_path / "data", yaml=yaml, dtype="uint8"))
    assert np.array_equal(dataset.images(["train"])[0].picture, make_field(dtype="uint8")[0][..., channels])
    assert dataset.manifest.version != usual.manifest.version


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("bands: [a, b, c, d, e]", "names 5, and the photos have 4"),
        ("bands: [1, 2, 3]", "use_bands"),
        ("use_bands: [nir]", "'nir', which is no band"),
        ("use_bands: [1, 2]\nshow_bands: [3]", "one or three of the used"),
        ("pixel_size: 0.5", "with its unit"),
        ("tile: 3", "from 32"),
    ],
)
def test_a_wrong_choice_is_explained(tmp_path, yaml, message):
    with pytest.raises(api.InputError, match=f"dataset.yaml.*{message}|(?s:dataset.yaml.*{message})"):
        checked(write_fields(tmp_path / "data", yaml=yaml))


@pytest.mark.parametrize("holds_data", [True, False])
def test_alpha_is_a_band_if_it_holds_data(tmp_path, holds_data):
    source = write_fields(tmp_path / "data", {"train": 3})
    for seed in range(3):
        values, labels = make_field(seed=seed, dtype="uint8")
        if not holds_data:
            values[..., 3] = Image.fromarray(255 * labels).resize((128, 96)).resize((64, 48))
        tifffile.imwrite(source / f"train/images/{seed}.tif", values, extrasamples=["unassalpha"])
    assert checked(source).bands == 3 + holds_data


def test_a_photo_with_other_bands_is_an_error(tmp_path):
    source = write_fields(tmp_path / "data")
    write_geotiff(source / "val/images/1.tif", make_field(bands=3, seed=5)[0])
    ((case,),) = (error.cases for error in checked(source).errors)
    assert (case.file[-16:], case.cause) == ("val/images/1.tif", "it has 3 bands, and the others have 4.")
    with pytest.raises(api.InputError, match="it has 3 bands"):
        ingested(source)


def test_training_sees_one_pixel_size_and_evaluation_the_photos_own(tmp_path):
    source = write_fields(tmp_path / "data", {"train": 3, "val": 1})
    same = ingested(source)
    rows = [f"train/images/{n}.tif,train/masks/{n}.tif,{size}" for n, size in enumerate(["1 m", "", "50 cm"])]
    (source / "list.csv").write_text("\n".join(["photo,mask,pixel size", *rows]))
    (source / "dataset.yaml").write_text("classes: [background, crop]\ntable: list.csv\nvalidation: 0")
    images = ingested(source).images(["train"])
    assert not same.manifest.pixel_sizes
    assert (images[0].labels.shape, images[0].picture.pixel_size) == ((48, 64), 1)
    assert [images.resampled()[n].labels.shape for n in range(3)] == [(96, 128), (48, 64), (48, 64)]
    assert "0.5 m to 1 m, resampled to 0.5 m" in str(checked(source))
