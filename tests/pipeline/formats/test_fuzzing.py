import subprocess
import sys

import fuzzing
import pytest
import tifffile
from layouts import save
from readings import errors_of

from scenelab.models.errors import InputError


@pytest.mark.parametrize("rounds", [10, pytest.param(500, marks=pytest.mark.slow)])
def test_a_damaged_file_is_read_or_refused_with_a_message(pytestconfig, tmp_path, rounds):
    command = [sys.executable, pytestconfig.rootpath / "tests/fuzzing.py", tmp_path, str(rounds)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120 + 2 * rounds, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def refusal(source):
    try:
        return errors_of(source)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    ("source", "name", "old", "new", "cause"),
    [
        ("folder", "classes.txt", b"e, 2", b" " * 20_000 + b"x", "a line has more than 1000 characters"),
        ("yolo", "data.yaml", b"../train/", b"train/" * 20_000 + b"x", "which is not there"),
        ("yolo", "data.yaml", b"../train", b"a" * 300, "which is not there"),
        ("coco", "train/_annotations.coco.json", b"a.jpg", b"a" * 300, "lists it, and it is not there"),
        ("split table", "split.csv", b"a,val", b"z/" * 20_000 + b"x.png,val", "there is no such image"),
        ("qupaths_list", "a.geojson", b"cell", b"c\xe9ll", "cannot be read as polygons"),
        ("world_files", "masks/county.wld", b"0.0\n-", b"4299999.75\n-", "county.png: cannot be decoded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_fuzzer_has_found_is_refused(tmp_path, source, name, old, new, cause):
    fuzzing.SOURCES[source](tmp_path)
    save(tmp_path, name, (tmp_path / name).read_bytes().replace(old, new))
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize("side", ["ImageLength", "ImageWidth"])
def test_a_header_that_claims_millions_of_pixels_is_one_error(tmp_path, side):
    fuzzing.polygons(tmp_path)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags[side].overwrite(4_000_000)
    assert refusal(tmp_path).count("a.tif: cannot be decoded") == 1
