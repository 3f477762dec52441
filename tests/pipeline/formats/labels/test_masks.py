import layouts
import numpy as np
import pytest
from layouts import COLOURS, DRAWN, NAMES, names_of, photo, save, with_palette, write_pairs
from PIL import Image
from scenes import found, listed, named_labels

from scenelab.models.errors import InputError

BINARY = np.where(DRAWN > 0, 255, 0).astype(np.uint8)
TWO = "classes: {background: 0, no: 255}"
BY_COLOUR = 'classes: {background: "#000000", no: 200 30 30, "Straße, 2": "(0, 120, 255)"}'


def write(root, mask, description=None, suffix="png", **options):
    save(root, "images/a.jpg", photo(0))
    save(root, f"masks/a.{suffix}", mask, **options)
    if description:
        save(root, "dataset.yaml", description)
    else:
        save(root, "classes.txt", "\n".join(NAMES))
    return root


def on_a_clear_layer(rgb, hidden=0):
    return np.dstack([np.where(DRAWN[..., None] > 0, rgb, hidden).astype(np.uint8), BINARY])


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"mask": np.rot90(DRAWN), "exif": exif}


THREE_CLASSES = {
    "grey with alpha": {"mask": Image.fromarray(DRAWN).convert("LA")},
    "grey as RGB": {"mask": Image.fromarray(DRAWN).convert("RGB")},
    "16 bits": {"mask": DRAWN.astype(np.uint16)},
    "16 bits from an editor": {"mask": DRAWN.astype(np.uint16) * 257},
    "32-bit TIFF": {"mask": DRAWN.astype(np.int32), "suffix": "tif"},
    "float TIFF": {"mask": DRAWN.astype(np.float32), "suffix": "TIFF"},
    "BMP": {"mask": DRAWN, "suffix": "bmp"},
    "GIF": {"mask": DRAWN, "suffix": "gif"},
    "lossless WebP": {"mask": DRAWN, "suffix": "webp", "lossless": True},
    "2-bit palette": {"mask": with_palette(DRAWN), "bits": 2},
    "palette with a clear background": {"mask": with_palette(DRAWN), "transparency": 0},
    "EXIF orientation": turned(),
    "colours": {"mask": COLOURS[DRAWN], "description": BY_COLOUR},
    "colours as an adaptive palette": {
        "mask": Image.fromarray(COLOURS[DRAWN]).quantize(),
        "description": BY_COLOUR,
    },
    "colours as CMYK": {
        "mask": Image.fromarray(COLOURS[DRAWN]).convert("CMYK"),
        "description": BY_COLOUR,
        "suffix": "tif",
    },
    "colours on a clear layer": {"mask": on_a_clear_layer(COLOURS[DRAWN]), "description": BY_COLOUR},
    "a value among colours": {"mask": COLOURS[DRAWN], "description": BY_COLOUR.replace('"#000000"', "0")},
    "colours as JPEG": {
        "mask": COLOURS[DRAWN],
        "description": BY_COLOUR + "\nnearest: yes",
        "suffix": "jpg",
        "subsampling": 0,
    },
}
TWO_CLASSES = {
    "0 and 255": {"mask": BINARY, "description": TWO},
    "values before names": {"mask": BINARY, "description": "classes:\r\n  0: background\r\n  255: no\r\n"},
    "one bit": {"mask": BINARY > 0, "description": "classes: [background, no]"},
    "one bit for 255": {"mask": BINARY > 0, "description": TWO},
    "16 bits": {"mask": BINARY.astype(np.uint16) * 257, "description": TWO},
    "JPEG": {"mask": BINARY, "description": TWO + "\nnearest: true", "suffix": "jpg"},
    "black on a clear layer": {
        "mask": on_a_clear_layer(0),
        "description": "classes: {background: transparent, no: 0}",
    },
    "merged values": {"mask": DRAWN, "description": "classes: {background: 0, no: [1, 2]}"},
    "merged names": {"mask": DRAWN, "description": "classes: [background, a, b]\nmerge: {no: [a, b]}"},
}


@pytest.mark.parametrize("saving", THREE_CLASSES.values(), ids=THREE_CLASSES)
def test_a_mask_gives_the_same_labels_however_it_is_saved(tmp_path, saving):
    assert named_labels(write(tmp_path, **saving)) == names_of({"a": DRAWN})


@pytest.mark.parametrize("saving", TWO_CLASSES.values(), ids=TWO_CLASSES)
def test_so_does_a_mask_of_two_classes(tmp_path, saving):
    assert named_labels(write(tmp_path, **saving)) == names_of({"a": BINARY // 255})


AMBIGUOUS = {
    "0 and 255": ({"mask": BINARY}, "void or the object.*'no': 255}`.$"),
    "0 and 255 without names": ({"mask": BINARY, "description": "#"}, "void or the object.*object: 255"),
    "values with gaps": ({"mask": DRAWN * 40, "description": "#"}, "class1: 40"),
    "colours without names": ({"mask": COLOURS[DRAWN], "description": "#"}, '"#c81e1e"'),
    "JPEG": ({"mask": BINARY, "description": TWO, "suffix": "jpg"}, "JPEG.*nearest: true"),
    "JPEG of indices": (
        {"mask": DRAWN, "description": "classes: [a, b, c]\nnearest: true", "suffix": "jpg"},
        "apart",
    ),
    "lossy WebP": ({"mask": BINARY, "description": TWO, "suffix": "webp"}, "such compression"),
    "JPEG in a TIFF": ({"mask": BINARY, "description": TWO, "suffix": "tif", "compression": "jpeg"}, "JPEG"),
    "255 for the value 1": ({"mask": BINARY, "description": "classes: {a: 0, b: 1}"}, "void or the object"),
    "one bit for three classes": ({"mask": BINARY > 0}, "one bit.*classes:"),
    "a mask in its alpha": ({"mask": on_a_clear_layer(0)}, "transparent"),
    "several pages": ({"mask": DRAWN, "suffix": "tif", "append_images": [Image.fromarray(DRAWN)]}, "several"),
    "a listed class that is void": (
        {"mask": DRAWN, "description": "classes: [a, b, c]\nvoid: 0"},
        "also the class 'a'",
    ),
    "a colour without quotes": ({"mask": DRAWN, "description": "classes:\n  a: #ff0000"}, "needs quotes"),
    "a colour as a list": (
        {"mask": DRAWN, "description": "classes: {a: [0, 0, 0]}"},
        "given twice.*255 128 0",
    ),
    "a mistyped key": ({"mask": DRAWN, "description": "clases: [a]"}, "did you mean classes"),
    "a key twice": ({"mask": DRAWN, "description": "void: 1\nvoid: 2"}, "given twice"),
    "a mistyped class": ({"mask": DRAWN, "description": "classes: [a, b, car]\nvoid: cars"}, "mean 'car'"),
}


@pytest.mark.parametrize(("saving", "message"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_what_is_ambiguous_is_refused_with_the_line_that_settles_it(tmp_path, saving, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        named_labels(write(tmp_path, **saving))


def test_255_is_void_once_that_is_stated(tmp_path):
    assert named_labels(write(tmp_path, BINARY, "classes: [background]\nvoid: 255")) == names_of(
        {"a": BINARY}
    )


def test_the_suggested_description_can_be_pasted(tmp_path):
    with pytest.raises(InputError) as caught:
        listed(write(tmp_path, COLOURS[DRAWN], "#"))
    save(tmp_path, "dataset.yaml", caught.value.fix.partition("\n")[2])
    assert named_labels(tmp_path) == names_of({"a": DRAWN}, ["class0", "class2", "class1"])


def test_palettes_fitted_to_each_mask_are_not_read_as_indices(tmp_path):
    maps = {"a": DRAWN, "b": np.where(DRAWN == 0, 0, 2), "c": np.where(DRAWN == 0, 0, 1)}
    write_pairs(
        tmp_path, maps, "{}.jpg", "{}-mask.png", lambda labels: Image.fromarray(COLOURS[labels]).quantize()
    )
    save(tmp_path, "classes.txt", "\n".join(NAMES))
    with pytest.raises(InputError, match="another in other masks"):
        listed(tmp_path)


def test_a_mixture_of_1_and_255_for_the_object_is_pointed_out(tmp_path):
    write_pairs(tmp_path, {"a": BINARY, "b": BINARY // 255}, "{}.jpg", "{}_gt.png")
    save(tmp_path, "classes.txt", "background\nno")
    assert "[1, 255]" in found(tmp_path)["assumptions"].text()


TABLES = {
    "Excel": '\ufeffName;R;G;B\r\nbackground;0;0;0\r\nno;200;30;30\r\n;;;\r\n"Straße, 2";0;120;255\r\n',
    "a title": "Classes\n\nid\tname\tb\tg\tr\n"
    "7\tbackground\t0\t0\t0\n8\tno\t30\t30\t200\n9\tStraße, 2\t255\t120\t0",
    "spaces": 'name, r, g, b\nbackground, 0, 0, 0\nno , 200, 30, 30\n"Straße, 2", 0, 120, 255',
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_colour_tables_from_spreadsheets(tmp_path, table):
    layouts.kaggle(tmp_path, {"a": DRAWN})
    save(tmp_path, "class_dict.csv", table)
    (tmp_path / "dataset.yaml").unlink()
    assert named_labels(tmp_path) == names_of({"a": DRAWN})


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("_classes.csv", 'Pixel Value, Class\n5, background\n6, no\n7, "Straße, 2"'),
        ("class_dict.csv", 'id,name,r,g,b\n7,"Straße, 2",0,0,99\n5,background,0,0,0\n6,no,99,0,0'),
    ],
)
def test_a_tables_values_are_not_its_row_numbers(tmp_path, name, table):
    save(write(tmp_path, DRAWN + 5, "#"), name, table)
    assert named_labels(tmp_path) == names_of({"a": DRAWN})


def test_a_list_of_names_cannot_swap_a_tables_classes(tmp_path):
    layouts.cvat(tmp_path, {"a": DRAWN})
    save(tmp_path, "dataset.yaml", 'classes: [no, "Straße, 2", background]')
    assert (listed(tmp_path).classes[0], named_labels(tmp_path)) == ("no", names_of({"a": DRAWN}))
    save(tmp_path, "dataset.yaml", "classes: [a, b, c]")
    with pytest.raises(InputError, match="a colour table names them"):
        listed(tmp_path)


def test_nearest_keeps_void(tmp_path):
    mask = np.array([3, 97, 255], np.uint8)[DRAWN]
    labels = named_labels(write(tmp_path, mask, "classes: {a: 0, b: 100}\nnearest: true"))
    assert labels == names_of({"a": DRAWN}, ["a", "b"])
