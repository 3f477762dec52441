import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import save
from PIL import Image
from readings import by_id, ingested, texture

from scenelab.models.errors import InputError

CLASSES = ["wall", "door", "window"]
PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
SIZE = (24, 32)


def labels_of(seed):
    labels = np.zeros(SIZE, np.uint8)
    labels[2 : 8 + seed, 3:12] = 1
    labels[14:20, 16 : 22 + seed] = 2
    return labels


def encoded(picture, format="PNG"):
    picture.save(file := io.BytesIO(), format)
    return file.getvalue()


def write_table(root, name, seeds, columns=("image", "label"), path="{}.jpg"):
    photos = [{"bytes": encoded(texture(n, SIZE), "JPEG"), "path": path and path.format(n)} for n in seeds]
    masks = [{"bytes": encoded(Image.fromarray(labels_of(n))), "path": None} for n in seeds]
    table = {columns[1]: pa.array(masks, PICTURE), "note": list(seeds), columns[0]: pa.array(photos, PICTURE)}
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), root / name, row_group_size=2)
    save(root, "id2label.json", json.dumps(dict(enumerate(CLASSES))))
    return root / name


@pytest.mark.parametrize(
    "columns", [("image", "label"), ("pixel_values", "annotation"), ("rgb", "semantic_segmentation")]
)
@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00002", "data/train-00001-of-00002-9f3c", "data/validation-00000-of-00001"],
        ["default/train/0000", "default/train/0001", "default/validation/0000"],
    ],
)
def test_the_shards_of_a_split_come_together(tmp_path, names, columns):
    for name, seeds in zip(names, ([0, 1, 2], [3], [4, 5]), strict=True):
        write_table(tmp_path / "set", f"{name}.parquet", seeds, columns)
    dataset = ingested(tmp_path / "set")
    assert (dataset.manifest.classes, dataset.sizes()) == (CLASSES, {"train": 4, "val": 2})
    for id, (split, sample) in by_id(dataset).items():
        seed = int(id.rpartition("/")[2])
        assert split == ("train" if seed < 4 else "val")
        assert np.array_equal(sample.labels, labels_of(seed))
        assert np.array_equal(sample.image, Image.open(io.BytesIO(encoded(texture(seed, SIZE), "JPEG"))))


@pytest.mark.parametrize(("path", "first"), [(None, "row0"), ("same.jpg", "same"), ("../.{}.jpg", "row0")])
def test_a_photo_without_a_usable_name_is_known_by_its_row(tmp_path, path, first):
    table = write_table(tmp_path / "set", "train.parquet", range(3), path=path)
    samples = by_id(ingested(table))
    for seed, id in enumerate([first, "row1", "row2"]):
        assert np.array_equal(samples[id][1].labels, labels_of(seed))


def test_a_shard_that_is_cut_short_is_named(tmp_path):
    write_table(tmp_path / "set", "train-00000-of-00002.parquet", [0, 1])
    table = write_table(tmp_path / "set", "train-00001-of-00002.parquet", [2, 3])
    table.write_bytes(table.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"set/train-00001-of-00002\.parquet: cannot be read as Parquet"):
        ingested(tmp_path / "set")


def test_a_table_of_paths_is_refused(tmp_path):
    cells = pa.array([{"bytes": None, "path": "/data/a.png"}], PICTURE)
    (tmp_path / "set").mkdir()
    pq.write_table(pa.table({"image": cells, "label": cells}), tmp_path / "set/train.parquet")
    with pytest.raises(InputError, match=r"only the path of the picture /data/a\.png"):
        ingested(tmp_path / "set")


def test_dataset_yaml_counts_and_its_errors_name_the_users_file(tmp_path):
    write_table(tmp_path / "set", "data/train.parquet", range(3))
    save(tmp_path / "set", "dataset.yaml", "merge: {opening: [door, window]}")
    assert ingested(tmp_path / "set").manifest.classes == ["wall", "opening"]
    save(tmp_path / "set", "dataset.yaml", "merge: {opening: [gate]}")
    with pytest.raises(InputError, match=rf"^{tmp_path}/set/dataset\.yaml: there is no class 'gate'"):
        ingested(tmp_path / "set")
