"""Photos with polygons in GeoJSON, GeoPackage or shapefiles. The map pairs the two, or else their names."""

import json
import re
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import DRIVERS, Place, opened_raster, read_place
from scenelab.models.images.labels import LabelMap
from scenelab.pipeline.formats.base import ANNOTATION, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import decoding
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.labels.legend import after_background, is_background
from scenelab.pipeline.formats.problems import Assumption, BadAnnotation, Problem, SameName, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import plain_number
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.json_files import parse_json
from scenelab.pipeline.formats.windows import TIFFS, Window, current_window

# How each kind of file starts. GDAL goes by the content, and would follow a file that points to others.
STARTS = {".geojson": (b"{", b"["), ".gpkg": (b"SQLite format 3\0",), ".shp": (b"\0\0\x27\x0a",)}
COLLECTION = b'{"type": "FeatureCollection", "name": %b, "features": %b}'
_GEOMETRY = re.compile(rb'"geometry"\s*:\s*\{')
CLASS_COLUMNS = ["class", "class_name", "classname", "label", "category", "class_id", "classification"]
CLASS_COLUMNS += ["classifica"]  # a shapefile cuts names to ten letters


class _Layer(NamedTuple):
    path: Path
    system: str
    polygons: np.ndarray
    classes: np.ndarray


def _matches(root: Path) -> bool:
    suffixes = {path.suffix.lower() for path in files.walk(root)}
    return bool(suffixes & STARTS.keys() and suffixes & DRIVERS.keys())


def _list(root: Path, reading: Reading) -> Listing:
    description = reading.description
    paths = files.walk(root)
    problems = list[Problem]()
    vectors = [path for path in paths if path.suffix.lower() in STARTS]
    if not (find_spec("pyogrio") and find_spec("shapely")):
        raise InputError(vectors[0], "polygons need the extra `geo`.", "run `pip install pyogrio shapely`.")
    layers = [layer for path in vectors for layer in _layers(path, description, problems)]
    drawn = sorted({name for layer in layers for name in layer.classes})
    drawn.sort(key=lambda name: (not name.isdigit(), len(name) * name.isdigit()))
    classes = after_background(description.names or drawn)
    if unknown := [name for name in drawn if name not in classes and not is_background(name)]:
        raise InputError(description.path, f"`classes` lacks {unknown[0]!r}.", "add it.")
    tiffs = {path: _bare_name(path) for path in paths if path.suffix.lower() in TIFFS}
    named = set(map(_bare_name, vectors)).difference(tiffs.values())
    images = [path for path in paths if path.suffix.lower() in DRIVERS]
    # Beside TIFFs, other pictures may be previews.
    images = [p for p in images if not tiffs or p in tiffs or _bare_name(p) in named or read_place(p)]
    samples = []
    for image in images:
        try:
            size, shapes = _shapes_on(image, layers)
        except Problem as problem:
            problems.append(problem)
            continue
        if not shapes:
            cause = "no polygon lies on it, so it is all background."
            problems.append(Assumption(image, cause, "if it is not labelled, remove it."))
        drawing = [(shape, 0 if is_background(name) else classes.index(name)) for shape, name, _ in shapes]
        drawing.sort(key=lambda entry: 0 if description.on_top == "later" else -entry[0].area)
        id = files.below(image.with_suffix(""), root)
        label = shapes[0][2] if shapes else image
        samples.append(Sample("train", id, image, label, partial(_draw, size, drawing), opens_label=False))
    if samples and all(sample.label == sample.image for sample in samples):
        fix = "check the reference systems. An image without a place on the map takes its polygons in pixels."
        raise InputError(vectors[0], "none of its polygons lies on any image: all are outside.", fix)
    samples, doubts = with_folder_splits(Tree.of(images), samples)
    used = dict.fromkeys([*vectors, *(p for p in paths if p.with_suffix(".shp") in vectors)], ANNOTATION)
    return Listing(classes, samples, None, problems + doubts, needs_validation=True, other_files=used)


def _layers(path: Path, description: Description, problems: list[Problem]) -> list[_Layer]:
    """Without a column of classes, a layer is one class, and its name is that of the class."""
    import pyogrio
    import shapely

    content = files.read_bytes(path).removeprefix(b"\xef\xbb\xbf").lstrip()
    source: Path | str | bytes = f"GeoJSON:{path}" if content.startswith(b"{") else path
    if content.startswith(b"["):  # QuPath can write a plain list of features
        source = COLLECTION % (json.dumps(path.stem).encode(), content.replace(b"<", rb"\u003c"))
    try:
        if not content.startswith(STARTS[path.suffix.lower()]):
            raise ValueError("it holds something else")
        read = {n: pyogrio.raw.read(source, layer=n) for n, kind in pyogrio.list_layers(source) if kind}
    except (RuntimeError, ValueError) as error:  # pyogrio's own errors, and text that is not UTF-8
        fix = "export it again. A shapefile needs its .shx, .dbf and .prj beside it."
        raise InputError(path, f"cannot be read as polygons ({error}).", fix) from error
    if len(_GEOMETRY.findall(content)) > sum(len(encoded) for _, _, encoded, _ in read.values()):
        cause = "it has shapes outside its features, which are not read."
        problems.append(Assumption(path, cause, 'give each feature `"type": "Feature"`.'))
    layers = []
    for name, (about, _, encoded, values) in read.items():
        columns = dict(zip(map(str.casefold, about["fields"]), values, strict=True))
        wanted = [description.class_column.casefold()] if description.class_column else CLASS_COLUMNS
        column = next((columns[key] for key in wanted if key in columns), None)
        shapes = shapely.from_wkb(encoded, on_invalid="ignore")
        if column is None and len(shapes):
            listed = ", ".join(about["fields"]) or "it has none"
            fix = f"name one of its columns in dataset.yaml, as `class_column`: {listed}."
            if description.class_column:
                raise InputError(path, f"it has no column {description.class_column!r}.", fix)
            cause = f"no column gives classes, so all its polygons are {name!r}."
            problems.append(Assumption(path, cause, fix))
        cells = [name] * len(shapes) if column is None else column.tolist()
        names = np.array(list(map(_class_name, cells)), object)
        usable = (shapely.area(shapes) > 0) & (names != "")
        if not usable.all():
            cause = f"{(~usable).sum()} of its shapes have no area or no class."
            problems.append(BadAnnotation(path, cause, "give each a class, and buffer lines and points."))
        layers.append(_Layer(path, about["crs"] or "", shapes[usable], names[usable]))
    return layers


def _shapes_on(image: Path, layers: list[_Layer]) -> tuple[tuple[int, int], list[tuple[Any, str, Path]]]:
    """Returns the image's size, and each polygon on it: in its pixels, with the class and the file.

    An image without a place on the map takes the file of its own name, whose coordinates are then pixels.
    """
    import shapely

    with decoding(image), opened_raster(image) as source:
        on_map = Place.of(source)
        place = on_map or Place("", source.transform, source.shape)
    found = []
    for path, system, shapes, names in layers if on_map else _of_its_name(image, layers):
        near = shapely.intersects(shapely.envelope(shapes), shapely.box(*place.box(system)))
        in_pixels = shapely.transform(shapes[near], partial(place.pixels, system))
        found += [(shape, name, path) for shape, name in zip(in_pixels, names[near], strict=True)]
    return place.shape, found


def _of_its_name(image: Path, layers: list[_Layer]) -> list[_Layer]:
    """Of several such files, the one whose folders are most like the image's."""
    likeness = {
        layer.path: (layer.path.parent == image.parent, len(set(layer.path.parts) & set(image.parts)))
        for layer in layers
        if _bare_name(layer.path) == _bare_name(image)
    }
    best = [path for path, score in likeness.items() if score == max(likeness.values())]
    if not best:
        fix = f"georeference it, or give its polygons in pixels as {image.stem}.geojson."
        raise Unpaired(image, "it has no reference system, and no file of polygons has its name.", fix)
    if len(best) > 1:
        raise SameName(image, f"both {best[0]} and {best[1]} have its name.", "put the right one beside it.")
    return [layer for layer in layers if layer.path in best]


def _bare_name(path: Path) -> str:
    """QuPath names the polygons of `a.ome.tif` as `a`, `a.ome`, `a.ome.tif` or `a.ome.tif - Image0`."""
    return re.sub(r"(\.ome)?(\.(tiff?|png|jpe?g|jp2|bmp)( - .*)?)?$", "", path.stem.casefold(), count=1)


def _class_name(cell: object) -> str:
    """QuPath writes an object that has a `name`, or the `names` of a derived class."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, TypeError):
            cell = parse_json(cell).get("name") or ": ".join(parse_json(cell).get("names", ()))
    return "" if cell is None or cell != cell else plain_number(str(cell).strip())


def _draw(size: tuple[int, int], shapes: list[tuple[Any, int]], label: Path) -> LabelMap:
    """Draws polygons with their classes, from the bottom up. A pixel belongs to one that holds its centre."""
    import shapely
    from rasterio import Affine, features

    top, left, height, width = current_window() or Window(0, 0, *size)
    tile = shapely.box(left, top, left + width, top + height)
    near = [shapes[n] for n in sorted(shapely.STRtree([shape for shape, _ in shapes]).query(tile))]
    return features.rasterize(near, (height, width), transform=Affine.translation(left, top), dtype="int16")


GEO = Format(
    "photos, and polygons in .geojson, .gpkg or .shp files",
    _matches,
    _list,
    loose=True,
    has_masks=False,
    takes_lists=True,
    reads_windows=True,
)
