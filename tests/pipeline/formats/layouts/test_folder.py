import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import CLASSES, listed, stored, write_scenes

from scenelab.models.errors import InputError

IMAGE, LABEL = "images/train/01.png", "labels/train/01.png"


@pytest.fixture
def source(tmp_path):
    return write_scenes(tmp_path / "source", {"train": 3})


def resave(name, change, **options):
    def apply(root):
        with Image.open(root / name) as picture:
            changed = change(picture.copy())
        changed.save(root / name, **options)

    return apply


def with_palette(picture):
    picture.putpalette([value for i in range(256) for value in (i * 50 % 256, 255 - i, 7)])
    return picture


def with_optimised_palette(picture):
    greys, indices = np.unique(np.asarray(picture), return_inverse=True)
    packed = Image.fromarray(indices.reshape(picture.height, picture.width).astype(np.uint8))
    packed.putpalette(greys.repeat(3).tolist())
    return packed


def turned_by_exif(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    resave(IMAGE, lambda picture: picture.transpose(Image.Transpose.ROTATE_90), exif=exif)(root)


def littered(root):
    for name in (
        ".DS_Store",
        "images/.DS_Store",
        "images/train/._01.png",
        "labels/train/Thumbs.db",
        "images/train/notes.txt",
    ):
        (root / name).write_bytes(b"litter")


def nested(root):
    root.rename(root.with_name("inner"))
    root.mkdir()
    root.with_name("inner").rename(root / "export")


HARMLESS = {
    "palette label": resave(LABEL, with_palette),
    "grey label with an optimiser's palette": resave(LABEL, with_optimised_palette),
    "grey label as RGBA": resave(LABEL, lambda picture: picture.convert("RGBA")),
    "16-bit label": resave(LABEL, lambda picture: Image.fromarray(np.asarray(picture).astype(np.uint16))),
    "photo with alpha": resave(IMAGE, lambda picture: picture.convert("RGBA")),
    "EXIF orientation": turned_by_exif,
    "upper-case suffix": lambda root: (root / IMAGE).rename(root / "images/train/01.PNG"),
    "capitalised folder": lambda root: (root / "images").rename(root / "Images"),
    "classes from Notepad": lambda root: (root / "classes.txt").write_bytes(
        ("\ufeff" + " \r\n\r\n".join(CLASSES)).encode()
    ),
    "desktop litter": littered,
    "one folder down": nested,
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_files_as_people_save_them_give_the_clean_result(source, tmp_path, change):
    clean = stored(source, tmp_path / "clean")[1]
    change(source)
    images = stored(source, tmp_path / "changed")
    assert (len(images), listed(source).classes) == (3, CLASSES)
    assert np.array_equal(images[1].labels, clean.labels)
    assert np.array_equal(images[1].image, clean.image)


def with_one_pixel(value):
    def change(picture):
        picture.putpixel((20, 3), value)
        return picture

    return change


BAD = {
    "truncated image": (
        lambda root: (root / IMAGE).write_bytes((root / IMAGE).read_bytes()[:200]),
        IMAGE,
        "decoded",
    ),
    "empty label": (lambda root: (root / LABEL).write_bytes(b""), LABEL, "decoded"),
    "other size": (resave(LABEL, lambda picture: picture.crop((0, 0, 9, 9))), LABEL, "9×9.*32×24"),
    "no class": (resave(LABEL, with_one_pixel(3)), LABEL, "value 3 at x=20, y=3"),
    "colour label": (resave(LABEL, lambda picture: with_palette(picture).convert("RGB")), LABEL, "colours"),
    "JPEG label": (resave(LABEL, lambda picture: picture, format="JPEG"), LABEL, "JPEG"),
    "ambiguous palette": (
        resave(LABEL, lambda p: with_optimised_palette(p.point(lambda v: 255 * (v == 1)))),
        LABEL,
        "either",
    ),
    "no label": (lambda root: (root / LABEL).unlink(), IMAGE, "no label"),
    "no image": (lambda root: (root / IMAGE).unlink(), LABEL, "no image"),
    "one stem twice": (
        lambda root: shutil.copy(root / IMAGE, root / "images/train/01.jpg"),
        IMAGE,
        "same name",
    ),
    "no classes": (lambda root: (root / "classes.txt").unlink(), "classes.txt", "no such file"),
    "class twice": (lambda root: (root / "classes.txt").write_text("a\nb\na"), "classes.txt", "twice"),
    "UTF-16": (lambda root: (root / "classes.txt").write_text("a\nb\nc", "utf-16"), "classes.txt", "UTF-8"),
    "no labels folder": (lambda root: shutil.rmtree(root / "labels"), "labels", "cannot be listed"),
}


@pytest.mark.parametrize(("damage", "file", "cause"), BAD.values(), ids=BAD)
def test_bad_input_names_the_file_and_the_cause(source, tmp_path, damage, file, cause):
    damage(source)
    with pytest.raises(InputError, match=cause) as caught:
        stored(source, tmp_path / "shards")
    assert caught.value.subject == str(source / file)


def test_more_than_255_classes(source, tmp_path):
    (source / "classes.txt").write_text("\n".join(map(str, range(300))))
    for path in (source / "labels/train").iterdir():
        values = np.zeros(Image.open(path).size[::-1], np.uint16)
        values[0, :3] = 255, 299, 65535
        Image.fromarray(values).save(path)
    assert stored(source, tmp_path / "shards")[0].labels[0, :4].tolist() == [255, 299, -1, 0]


def test_a_16_bit_photo_keeps_its_tones(source, tmp_path):
    Image.fromarray(np.full((24, 32), 100 * 257, np.uint16)).save(source / IMAGE)
    assert stored(source, tmp_path / "shards")[1].image.getpixel((0, 0)) == (100, 100, 100)


def test_a_folder_of_no_layout_or_of_two_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"(?s)no known layout.*classes\.txt"):
        listed(tmp_path)
    for name in "ab":
        write_scenes(tmp_path / name, {"train": 1})
    with pytest.raises(InputError, match="more than one data set"):
        listed(tmp_path)
