"""Damages the files that scenelab parses itself, and prints each that is neither read nor refused.

Usage: python tests/fuzzing.py FOLDER ROUNDS [SEED [SOURCE...]]. It keeps those inputs in FOLDER. It is a
program of its own, so that it can cap its memory and a crash in a library ends only it.
"""

import json
import logging
import random
import re
import resource
import shutil
import signal
import sys
import traceback
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import layouts
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from layouts import DRAWN, NAMES, SIZE, photo, save
from pycocotools import mask as rle
from rasters import CRS, grid, write_with_world_file

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError
from scenelab.pipeline.fetch.sources import open_source
from scenelab.pipeline.ingest.contents import Contents, list_samples
from scenelab.pipeline.ingest.findings import findings
from scenelab.pipeline.ingest.options import AS_FOUND
from scenelab.pipeline.ingest.sharding import inspect_samples
from scenelab.pipeline.storage.workspace import Workspace

MOST_SECONDS = 5  # of processor time, for one input
MOST_MORE_BYTES = 2 << 30
LONG = 20_000
PARSED = {".txt", ".csv", ".json", ".geojson", ".yaml", ".tif", ".parquet", ".zip", ".wld", ".prj", ".xml"}
MAPS = dict.fromkeys("abc", DRAWN)

WORDS = ["-1", "0", "1", "255", "65536", "99999999", "1e400", "9" * 5000, "nan", "0.5", "²", "٣", "null"]
WORDS += ["[]", "{}", "[[]]", "[" * LONG, "&a [*a]", "? [a]: b", "!!binary x", "2020-13-45", "", " ", "\0"]
WORDS += ['"', "'", ",", ":", "#", "\\", "/", ".", "..", "*", "**/", "{", "{id}", "{class}", "{1}", "(", "%s"]
WORDS += ["\r", "\n", "\\ud800", "\\u0000", "\ufeff", "道", "a" * 300, "val", "__ignore__", "#ff0000"]
VALUES = [None, True, -1, 0, 1, 0.5, 10**9, 10**30, 1e308, float("nan"), float("inf"), "", " ", "0", "\0"]
VALUES += ["a" * 300, "\ud800", "../a", "/", ".", [], [[]], [None], [1], [[1, 2]], ["a"], {}, {"a": 1}]


def changed_text(text, rng):
    tokens = re.findall(r"[\w.]+|.", text, re.DOTALL) or [""]
    at = rng.randrange(len(tokens))
    lines = text.splitlines(keepends=True) or [""]
    tokens[at : at + rng.choice([0, 1, 1, 1, 3])] = rng.choice(
        [
            *([rng.choice(WORDS)] for _ in range(5)),
            [rng.choice(tokens)],
            [rng.choice(lines)],
            ["".join(tokens[at : at + rng.randint(1, 2)])[:8] * LONG],
        ]
    )
    return "".join(tokens)


def changed_json(value, rng):
    """Replaces, removes or repeats one part, so that the file stays valid JSON."""
    if not value or not isinstance(value, list | dict) or rng.random() < 0.15:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.08:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.08:
        value.append(value[key])
    else:
        value[key] = changed_json(value[key], rng)
    return value


def changed(content, suffix, rng):
    choice = rng.random()
    if choice < 0.05:
        return content[: rng.randint(0, len(content))]
    if suffix.endswith("json") and choice < 0.7:
        return json.dumps(changed_json(json.loads(content), rng)).encode()
    if suffix in (".tif", ".parquet", ".zip") or choice > 0.95:
        at = rng.randrange(len(content))
        return content[:at] + rng.choice([b"\0", b"\xff", b"9", rng.randbytes(1)]) + content[at + 1 :]
    text = content.decode()
    for _ in range(rng.randint(1, 2)):
        text = changed_text(text, rng)[: 10 * LONG]
    return text.encode()


def pairs_with(files, photos="images/{}.png"):
    def write(root):
        layouts.write_pairs(root, MAPS, photos, "masks/{}.png")
        for name, content in files.items():
            save(root, name, content)

    return write


def matrices(root):
    for name in MAPS:
        save(root, f"images/{name}.png", photo(0))
        save(root, f"masks/{name}.txt", "\n".join(" ".join(map(str, row)) for row in DRAWN))
    save(root, "dataset.yaml", 'photos: "images/{id}.png"\nmasks: "masks/{id}.txt"\nclasses: [a, b, c]')


def run_lengths(root):
    layouts.coco(root)
    path = root / "train/_annotations.coco.json"
    content = json.loads(path.read_text())
    counts = rle.encode(np.asfortranarray(DRAWN == 1))["counts"].decode(), [20, 30, DRAWN.size - 50]
    for annotation, runs in zip(content["annotations"], counts, strict=True):
        annotation["segmentation"] = {"size": SIZE, "counts": runs}
    path.write_text(json.dumps(content))


def other_shapes(root):
    kinds = "circle", "rectangle", "line", "point", "linestrip"
    shapes = [{"label": "b", "points": [[1, 2], [5, 6]], "shape_type": kind} for kind in kinds]
    save(root, "a.jpg", photo(0))
    save(root, "a.json", layouts.labelme_file(shapes))


def polygons(root):
    outline = {"type": "Polygon", "coordinates": [[[1, 1], [9, 1], [9, 9], [1, 1]]]}
    feature = {"type": "Feature", "geometry": outline, "properties": {"classification": {"name": "cell"}}}
    save(root, "a.geojson", json.dumps({"type": "FeatureCollection", "features": [feature]}))
    save(root, "a.tif", photo(0))


def qupaths_list(root):
    polygons(root)
    save(root, "a.geojson", json.dumps(json.loads((root / "a.geojson").read_text())["features"]))


def world_files(root):
    write_with_world_file(root / "images/a.png", photo(0), grid(2, 1), crs=CRS)
    write_with_world_file(root / "masks/county.png", np.tile(DRAWN, (2, 2)), crs=CRS)
    band = '<PAMRasterBand band="1"><NoDataValue>9</NoDataValue></PAMRasterBand>'
    save(root, "images/a.png.aux.xml", f"<PAMDataset>{band}</PAMDataset>")


def tagged_tiff(root):
    pairs_with({"classes.txt": "a\nb\nc"}, "images/{}.tif")(root)
    names = "".join(f'<Item name="DESCRIPTION" sample="{n}">{name}</Item>' for n, name in enumerate("bgr"))
    tags = [(42112, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>"), (42113, "s", 0, "0")]
    for name in MAPS:
        metadata = {"unit": "um"}
        tifffile.imwrite(
            root / f"images/{name}.tif",
            photo(0),
            imagej=True,
            metadata=metadata,
            extratags=tags,
            compression="zlib",
        )


def packed(root, name):
    """The pairs as one file."""
    pairs_with({"classes.txt": "a\nb\nc"})(loose := root.with_name("loose"))
    root.mkdir()
    if name.endswith(".zip"):
        with zipfile.ZipFile(root / name, "w") as archive:
            for path in sorted(loose.rglob("*.*")):
                archive.write(path, path.relative_to(loose))
    else:
        cells = {
            kind: [
                {"bytes": path.read_bytes(), "path": path.name} for path in sorted(loose.glob(f"{kind}/*"))
            ]
            for kind in ("images", "masks")
        }
        pq.write_table(pa.table(cells), root / name)


EVERY_KEY = """classes: {a: 0, b: [1, 7], c: 2}
void: [9, "#102030"]
merge: {d: [b, c]}
nearest: false
validation: 20%
splits: {test: ["*c.png"], val: val.txt}
exclude: [b]
exif: applied
levels: [0, 255]
bands: [red, green, blue]
use_bands: [1, 2]
pixel_size: 0.5 um
tile: 64
"""
TABLE = "photo;mask;split;group;pixel_size\n" + "".join(
    f"images/{n}.png;masks/{n}.png;train;7;1 um\n" for n in MAPS
)
SOURCES = {
    **{write.__name__: lambda root, write=write: write(root, MAPS) for write in layouts.MASK_LAYOUTS},
    **{write.__name__: write for write in layouts.SHAPE_LAYOUTS},
    **{write.__name__: write for write in (matrices, run_lengths, other_shapes, polygons, tagged_tiff)},
    **{write.__name__: write for write in (qupaths_list, world_files)},
    "mapping": pairs_with({"data.yaml": "names: [a, b]\nlabel_mapping: {2: 0, 3: ignore_label}"}),
    "every key": pairs_with({"dataset.yaml": EVERY_KEY, "val.txt": "a.png"}),
    "lists": pairs_with({"labels.txt": "id name\n0: a\n1: b # c\n2: c", "splits.json": '{"val": ["a"]}'}),
    "split table": pairs_with(
        {"_classes.csv": "Pixel Value, Class\n0, a\n1, b\n2, c", "split.csv": "id,split\na,val"}
    ),
    "groups": pairs_with({"dataset.yaml": f"table: t.csv\nclasses: {json.dumps(NAMES)}", "t.csv": TABLE}),
    "nnU-Net": pairs_with({"dataset.json": '{"labels": {"background": 0, "whole": [1, 2], "core": 2}}'}),
    "sidecar": pairs_with(
        {"classes.txt": "a\nb\nc", "images/a.json": '{"PixelSize": [1, 2], "PixelSizeUnits": "um"}'}
    ),
    "zip": lambda root: packed(root, "set.zip"),
    "Parquet": lambda root: packed(root, "train.parquet"),
    "recipe": lambda root: save(
        root, "recipe.yaml", "base: quick\ndata: {crop: 96, zoom: [1, 2]}\ntrain.lr: 1e-3"
    ),
}


def read(source):
    """Does what `check` does, up to its messages."""
    if (source / "recipe.yaml").exists():
        load_recipe(source / "recipe.yaml")
        return []
    one_by_one = lambda function, items: list(map(function, items))  # noqa: E731
    with open_source(Workspace.at(source.with_name("w")), str(next(source.glob("*.zip"), source))) as opened:
        listed = list_samples(opened.folder, one_by_one, AS_FOUND)
        shards = inspect_samples(one_by_one, listed.listing.samples, len(listed.listing.classes))
        return findings(Contents(listed, shards), opened.shown)


class OutOfTime(BaseException):
    """No reader takes it for a decoder's failure."""


def stop(*_):
    raise OutOfTime


def failure(source):
    """Returns where reading went wrong, or None."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        with suppress(InputError):
            read(source)
    except (Exception, OutOfTime) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "/tests/" not in frame.filename
        ]
        own = [frame for frame in frames if "/lib/" not in frame.filename] or frames
        return f"{type(error).__name__} in {Path(own[-1].filename).name}:{own[-1].lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def main(folder, rounds, seed=0, *only):
    logging.disable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, stop)
    sources = {name: Path(folder, name, "source").absolute() for name in only or SOURCES}
    for name, source in sources.items():
        SOURCES[name](source)
        errors = [finding.text() for finding in read(source) if finding.is_error]
        assert not errors, (name, errors)
    most_bytes = psutil.Process().memory_info().vms + MOST_MORE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))

    seen = set()
    for name, source in sources.items():
        rng = random.Random(f"{seed} {name}")
        paths = sorted(path for path in source.rglob("*") if path.suffix in PARSED)
        for number in range(int(rounds) if paths else 0):
            path = rng.choice(paths)
            content = path.read_bytes()
            path.write_bytes(changed(content, path.suffix, rng))
            if (place := failure(source)) and place not in seen:
                seen.add(place)
                kept = shutil.copytree(source, source.with_name(f"failed-{number}"))
                print(f"{place}: {kept / path.relative_to(source)}", flush=True)
            path.write_bytes(content)
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
