"""Seeded random label maps, in every pixel format and through every layout, come back as they were."""

import io
import json

import layouts
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import (
    MASK_LAYOUTS,
    NAMES,
    corners,
    labelme_file,
    names_of,
    photo,
    random_maps,
    save,
    with_palette,
)
from PIL import Image
from pycocotools import mask as rle
from readings import by_id, deep_png, ingested, npy, planar, tiff
from scenes import listed, named_labels
from scipy import ndimage


def by_pillow(picture, format, **options):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def as_text(labels, gap, number="%d", end="\n"):
    np.savetxt(file := io.BytesIO(), labels, number, gap, end)
    return file.getvalue()


def thrice(labels):
    return np.dstack([labels] * 3)


COLOUR_MAP = layouts.COLOURS.T.astype(np.uint16) * 257
PICTURES = {
    "8-bit PNG": lambda m: by_pillow(m, "PNG"),
    "palette PNG": lambda m: by_pillow(with_palette(m), "PNG"),
    "RGBA PNG": lambda m: by_pillow(Image.fromarray(m).convert("RGBA"), "PNG"),
    "16-bit PNG": lambda m: deep_png(m),
    "16-bit RGB PNG": lambda m: deep_png(thrice(m)),
    "16-bit RGB PNG from an editor": lambda m: deep_png(thrice(m) * np.uint16(257)),
    "16-bit PNG with alpha": lambda m: deep_png(np.dstack([m, np.full(m.shape, 65535)])),
    "16-bit PPM": lambda m: b"P6 %d %d 65535\n" % m.shape[::-1] + thrice(m).astype(">u2").tobytes(),
    "BMP": lambda m: by_pillow(m, "BMP"),
    "lossless WebP": lambda m: by_pillow(m, "WEBP", lossless=True),
    "TIFF": lambda m: tiff(m),
    "WhiteIsZero TIFF": lambda m: tiff(m, photometric="miniswhite"),
    "palette TIFF": lambda m: tiff(m, photometric="palette", colormap=COLOUR_MAP),
    "tiled LZW BigTIFF": lambda m: tiff(m, tile=(16, 16), compression="lzw", bigtiff=True),
    "big-endian 16-bit TIFF": lambda m: tiff(m.astype(np.uint16), byteorder=">", compression="zstd"),
    "planar 16-bit RGB TIFF": lambda m: planar(thrice(m).astype(np.uint16), photometric="rgb"),
    "64-bit integer TIFF": lambda m: tiff(m.astype(np.int64)),
    "64-bit float TIFF": lambda m: tiff(m.astype(np.float64), compression="zlib"),
    "turned TIFF": lambda m: tiff(np.rot90(m), extratags=[(274, "H", 1, 6, True)]),
}
MATRICES = {
    "a.npy": npy,
    "int64.npy": lambda m: npy(m.astype(np.int64)),
    "one band.npy": lambda m: npy(m[..., None].astype(">f4")) if len(m) > 1 else npy(m),
    "spaces.txt": lambda m: as_text(m, " "),
    "savetxt.txt": lambda m: as_text(m, " ", "%.18e"),
    "excel.csv": lambda m: b"\xef\xbb\xbf" + as_text(m, ";", end="\r\n"),
    "tabs.tsv": lambda m: as_text(m, "\t"),
}
IN_COLOUR = (layouts.kaggle, layouts.cvat, layouts.camvid_colour, layouts.coco_panoptic)
OF_VALUES = [w for w in MASK_LAYOUTS if w not in (*IN_COLOUR, layouts.siftflow, layouts.binary_masks)]
COLOUR_PICTURES = {
    "16-bit PNG": deep_png,
    "16-bit PNG from an editor": lambda rgb: deep_png(rgb * np.uint16(257)),
    "planar TIFF": lambda rgb: planar(rgb, photometric="rgb"),
    "planes tagged as grey": lambda rgb: planar(rgb, photometric="minisblack", compression="zlib"),
    "float TIFF": lambda rgb: tiff(rgb.astype(np.float32), photometric="rgb"),
}


def own_voc(root, maps):
    layouts.write_pairs(root, maps, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    save(root, "classes.txt", "\n".join(NAMES))


def own_camvid(root, maps):
    layouts.write_pairs(root, maps, "train/{}.png", "trainannot/{}.png")
    save(root, "dataset.yaml", f"classes: {json.dumps(NAMES)}\nvoid: 255")


def resave_masks(root, encode):
    """A file's content tells its format, whatever its suffix."""
    for sample in listed(root).samples:
        sample.label.write_bytes(encode(np.asarray(Image.open(sample.label))))


@pytest.mark.parametrize("write", OF_VALUES)
def test_every_layout_of_values_in_every_pixel_format(tmp_path, write):
    for seed, (name, encode) in enumerate(PICTURES.items()):
        maps, root = random_maps(seed), tmp_path / str(seed)
        names = write(root, maps)
        resave_masks(root, encode)
        assert named_labels(root) == names_of(maps, names), name


ONE_HOT = np.eye(256, 3, dtype=np.uint8)  # void has no plane
READINGS = {
    "from 1": lambda m: by_pillow(np.where(m == 255, m, m + 1), "PNG"),
    "in the green channel": lambda m: by_pillow(np.dstack([0 * m, m, 0 * m]), "PNG"),
    "in the red channel of 16 bits": lambda m: deep_png(np.dstack([m, 0 * m, 0 * m])),
    "NaN for void": lambda m: tiff(np.where(m == 255, np.nan, m)),
    "no-data for void": lambda m: tiff(np.where(m == 255, 9, m), extratags=[(42113, "s", 0, "9")]),
    "one-hot": lambda m: by_pillow(ONE_HOT[m], "PNG"),
    "one-hot floats": lambda m: planar(ONE_HOT[m].astype(np.float32), photometric="minisblack"),
}


@pytest.mark.parametrize(
    "write", [layouts.numbered, layouts.patterns, layouts.table, layouts.folder, own_voc, own_camvid]
)
def test_every_layout_of_own_masks_in_every_reading(tmp_path, write):
    for seed, (name, encode) in enumerate(READINGS.items()):
        maps, root = random_maps(seed), tmp_path / str(seed)
        write(root, maps)
        resave_masks(root, encode)
        assert named_labels(root) == names_of(maps), name


def as_instances(root, maps):
    def numbered(labels):
        return ndimage.label(labels == 1)[0].astype(np.uint16) * 3

    layouts.write_pairs(root, maps, "images/{}.jpg", "masks/{}.png", numbered)
    save(root, "dataset.yaml", "classes: {background: 0, cell: unlisted}")
    return {name: (labels == 1) * 1 for name, labels in maps.items()}, ["background", "cell"]


def as_hundreds_of_classes(root, maps):
    table = np.array([0, 299, 256, *[65535] * 253], np.uint16)
    layouts.write_pairs(root, maps, "images/{}.jpg", "masks/{}.png", table.take)
    save(root, "classes.txt", "\n".join(f"c{number}" for number in range(300)))
    return maps, ["c0", "c299", "c256"]


def by_label_mapping(root, maps):
    table = np.array([2, 0, 40, *[1] * 253], np.uint8)
    layouts.write_pairs(root, maps, "images/{}.jpg", "masks/{}.png", table.take)
    mapping = "{2: 0, 0: 1, 40: 2, 1: ignore_label}"
    save(root, "data.yaml", f"names: {json.dumps(NAMES)}\nlabel_mapping: {mapping}")
    return maps, NAMES


def as_regions(root, maps):
    layouts.write_pairs(root, maps, "imagesTr/{}_0000.png", "labelsTr/{}.png")
    save(root, "dataset.json", json.dumps({"labels": {"background": 0, "organ": [1, 2], "lesion": [2]}}))
    return {f"{name}_0000": labels for name, labels in maps.items()}, ["background", "organ", "lesion"]


def as_parquet(root, maps):
    def cell(name, values):
        return {"bytes": by_pillow(values, "PNG"), "path": f"{name}.png"}

    photos = [cell(name, photo(seed, labels.shape)) for seed, (name, labels) in enumerate(maps.items())]
    save(root, "id2label.json", json.dumps(dict(enumerate(NAMES))))
    masks = [cell(*entry) for entry in maps.items()]
    pq.write_table(pa.table({"image": photos, "label": masks}), root / "train.parquet")
    return maps, NAMES


@pytest.mark.parametrize(
    "write", [as_instances, as_hundreds_of_classes, by_label_mapping, as_regions, as_parquet]
)
@pytest.mark.parametrize("seed", range(2))
def test_what_a_source_states_about_its_masks_holds_through_ingest(tmp_path, write, seed):
    expected = names_of(*write(tmp_path / "data", random_maps(seed)))
    dataset = ingested(tmp_path / "data")
    names = np.array([*dataset.manifest.classes, None])
    found = {id.rpartition("/")[2]: names[image.labels].tolist() for id, (_, image) in by_id(dataset).items()}
    assert found == expected


@pytest.mark.parametrize("write", IN_COLOUR)
def test_every_layout_of_colours_in_every_pixel_format(tmp_path, write):
    for seed, (name, encode) in enumerate(COLOUR_PICTURES.items()):
        maps, root = random_maps(seed), tmp_path / str(seed)
        names = write(root, maps)
        resave_masks(root, encode)
        assert named_labels(root) == names_of(maps, names), name


@pytest.mark.parametrize(("ending", "encode"), MATRICES.items(), ids=MATRICES)
def test_arrays_and_text_matrices(tmp_path, ending, encode):
    maps = random_maps(len(ending), 6)
    layouts.write_pairs(tmp_path, maps, "{}.jpg", f"{{}}.{ending}", encode)
    lines = f'photos: "{{id}}.jpg"\nmasks: "{{id}}.{ending}"\nclasses: {json.dumps(NAMES)}\nvoid: 255'
    save(tmp_path, "dataset.yaml", lines)
    assert named_labels(tmp_path) == names_of(maps)


@pytest.mark.parametrize("folders", [("images", "masks"), ("images/train", "labels/train")])
def test_numpy_files_need_no_pattern(tmp_path, folders):
    maps = random_maps(1)
    layouts.write_pairs(tmp_path, maps, folders[0] + "/{}.jpg", folders[1] + "/{}.npy", npy)
    save(tmp_path, "classes.txt", "\n".join(NAMES))
    assert named_labels(tmp_path) == names_of(maps)


def runs(labels):
    """Each row's runs of one class, as the class and a box whose four sides lie inside it."""
    for y, row in enumerate(labels):
        edges = np.flatnonzero(np.diff(row, prepend=-1, append=-1))
        for left, right in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=False):
            if row[left]:
                yield int(row[left]), (left, y, right - 1, y)


def as_yolo(root, labels):
    lines = [
        f"{index - 1} " + " ".join(f"{v:.6f}" for v in (corners(*box) / labels.shape[::-1]).ravel())
        for index, box in runs(labels)
    ]
    save(root, "images/a.jpg", photo(0, labels.shape))
    save(root, "labels/a.txt", "\n".join(lines))
    save(root, "classes.txt", "\n".join(NAMES[1:]))


def as_labelme(root, labels):
    shapes = [
        {"label": NAMES[index], "points": [box[:2], box[2:]], "shape_type": "rectangle"}
        for index, box in runs(labels)
    ]
    save(root, "a.jpg", photo(0, labels.shape))
    save(root, "a.json", labelme_file(shapes, imageHeight=None, imageWidth=None))


def as_coco(root, labels):
    """One class as polygons, and the other as run lengths. The size is left to the photo."""
    polygons = [
        corners(x0, y0, x1 + 1, y1 + 1).ravel().tolist() for i, (x0, y0, x1, y1) in runs(labels) if i == 1
    ]
    mask = rle.encode(np.asfortranarray(labels == 2, np.uint8))
    shapes = {1: polygons, 2: mask | {"counts": mask["counts"].decode()}}
    content = {
        "images": [{"id": 0, "file_name": "a.jpg"}],
        "categories": [{"id": i, "name": NAMES[i]} for i in shapes],
        "annotations": [{"image_id": 0, "category_id": i, "segmentation": s} for i, s in shapes.items()],
    }
    save(root, "images/a.jpg", photo(0, labels.shape))
    save(root, "result.json", json.dumps(content))


@pytest.mark.parametrize("write", [as_yolo, as_labelme, as_coco])
@pytest.mark.parametrize("seed", range(4))
def test_every_layout_of_shapes(tmp_path, write, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, rng.integers(5, 30, 2))
    write(tmp_path, labels)
    assert named_labels(tmp_path) == names_of({"a": labels})
