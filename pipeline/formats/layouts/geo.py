"""TIFFs with polygons in GeoJSON or GeoPackage files. Where the TIFFs lie on the map pairs the two."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.models.errors import InputError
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
from scenelab.pipeline.formats.windows import TIFFS, Window, current_window, opened_raster, require_geo

DRIVERS = {".geojson": "GeoJSON", ".gpkg": "GPKG"}
CLASS_COLUMNS = ("class", "class_name", "classname", "label", "category", "class_id", "classification")


@dataclass(frozen=True)
class _Layer:
    path: Path
    crs: str | None
    shapes: np.ndarray
    """Of shapely's polygons."""
    names: np.ndarray
    """The class of each."""


def _matches(root: Path) -> bool:
    suffixes = {path.suffix.lower() for path in files.walk(root)}
    return bool(suffixes & DRIVERS.keys() and suffixes & set(TIFFS))


def _list(root: Path, reading: Reading) -> Listing:
    description = reading.description
    paths = files.walk(root)
    problems = list[Problem]()
    vectors = [path for path in paths if path.suffix.lower() in DRIVERS]
    require_geo(vectors[0], "it holds polygons", ("rasterio", "pyogrio", "shapely"))
    layers = [layer for path in vectors for layer in _layers(path, description, problems)]
    drawn = sorted(
        {name for layer in layers for name in layer.names},
        key=lambda n: (not n.isdigit(), len(n) * n.isdigit(), n),
    )
    classes = after_background(description.names or drawn)
    if unknown := [name for name in drawn if name not in classes and not is_background(name)]:
        raise InputError(description.path, f"`classes` lacks {unknown[0]!r}.", "add it.")
    images = [path for path in paths if path.suffix.lower() in TIFFS]
    samples = []
    for image in images:
        try:
            label, shapes, indices = _shapes_on(image, layers, classes, description.on_top != "later")
        except Problem as problem:
            problems.append(problem)
            continue
        if label is None:
            problems.append(
                Assumption(
                    image,
                    "no polygon lies on it, so it is all background.",
                    "if it is not labelled, remove it.",
                )
            )
        read = partial(_draw, image, shapes, indices)
        id = files.below(image.with_suffix(""), root)
        samples.append(Sample("train", id, image, label or image, read, opens_label=False))
    if samples and all(sample.label == sample.image for sample in samples):
        fix = "check the reference systems. For an image without one, name its polygons' file as the image."
        raise InputError(vectors[0], "none of its polygons lies on any image.", fix)
    samples, doubts = with_folder_splits(Tree.of(images), samples)
    return Listing(
        classes,
        samples,
        None,
        problems + doubts,
        needs_validation=True,
        other_files=dict.fromkeys(vectors, ANNOTATION),
    )


def _layers(path: Path, description: Description, problems: list[Problem]) -> list[_Layer]:
    """Without a column of classes, a layer is one class, and its name is that of the class."""
    import pyogrio
    import shapely

    source = f"{DRIVERS[path.suffix.lower()]}:{path}" if path.suffix.lower() == ".geojson" else path
    layers = []
    try:
        read = {
            name: pyogrio.raw.read(source, layer=name) for name, kind in pyogrio.list_layers(source) if kind
        }
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(path, f"cannot be read as polygons ({error}).", "export it again.") from error
    for name, (about, _, encoded, values) in read.items():
        columns = {
            str(field).casefold(): column for field, column in zip(about["fields"], values, strict=True)
        }
        wanted = [description.class_column.casefold()] if description.class_column else CLASS_COLUMNS
        column = next((columns[key] for key in wanted if key in columns), None)
        shapes = shapely.from_wkb(encoded, on_invalid="ignore")
        if column is None and len(shapes):
            listed = ", ".join(about["fields"]) or "it has none"
            fix = f"name one of its columns in dataset.yaml, as `class_column`: {listed}."
            if description.class_column:
                raise InputError(path, f"it has no column {description.class_column!r}.", fix)
            problems.append(
                Assumption(path, f"no column gives classes, so all its polygons are {name!r}.", fix)
            )
        cells = [name] * len(shapes) if column is None else column.tolist()
        names = np.array(list(map(_class_name, cells)), object)
        usable = (shapely.area(shapes) > 0) & (names != "")
        if not usable.all():
            cause = f"{(~usable).sum()} of its shapes have no area or no class."
            problems.append(BadAnnotation(path, cause, "give each a class, and buffer lines and points."))
        layers.append(_Layer(path, about["crs"], shapes[usable], names[usable]))
    return layers


def _shapes_on(
    image: Path, layers: list[_Layer], classes: list[str], smaller_on_top: bool
) -> tuple[Path | None, list[Any], list[int]]:
    """The first file with polygons on it, all those in its pixels from the bottom up, and their classes.

    An image without a reference system takes the file of its own name, whose coordinates are then pixels.
    """
    import shapely
    from rasterio.warp import transform, transform_bounds

    with decoding(image), opened_raster(image) as source:
        crs = source.crs
        to_pixels = ~source.transform
        bounds = source.bounds
    if not crs and not (layers := _of_its_name(image, layers)):
        fix = f"georeference it, or give its polygons in pixels as {image.stem}.geojson."
        raise Unpaired(image, "it has no reference system, and no file of polygons has its name.", fix)
    label = None
    found = []
    for layer in layers:
        shapes, names = layer.shapes, layer.names
        if crs:
            near = shapely.intersects(
                shapely.envelope(shapes), shapely.box(*transform_bounds(crs, layer.crs or crs, *bounds))
            )

            def in_pixels(points: np.ndarray, layer_crs: Any = layer.crs or crs) -> np.ndarray:
                return np.column_stack(to_pixels @ tuple(np.array(transform(layer_crs, crs, *points.T))))

            shapes, names = shapely.transform(shapes[near], in_pixels), names[near]
        label = label or (layer.path if len(shapes) else None)
        found += [
            (shape, 0 if is_background(n) else classes.index(n))
            for shape, n in zip(shapes, names, strict=True)
        ]
    if smaller_on_top:
        found.sort(key=lambda entry: -entry[0].area)
    return label, [shape for shape, _ in found], [index for _, index in found]


def _of_its_name(image: Path, layers: list[_Layer]) -> list[_Layer]:
    """Of several such files, the one whose folders are most like the image's."""
    likeness = {
        layer.path: (layer.path.parent == image.parent, len(set(layer.path.parts) & set(image.parts)))
        for layer in layers
        if layer.path.stem == image.stem
    }
    best = [path for path, score in likeness.items() if score == max(likeness.values())]
    if len(best) > 1:
        raise SameName(image, f"both {best[0]} and {best[1]} have its name.", "put the right one beside it.")
    return [layer for layer in layers if layer.path in best]


def _class_name(cell: object) -> str:
    """QuPath writes an object that has a `name`."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError):
            cell = parse_json(cell).get("name")
    return "" if cell is None or cell != cell else plain_number(str(cell).strip())


def _draw(image: Path, shapes: list[Any], indices: list[int], label: Path) -> LabelMap:
    """A pixel belongs to a polygon that holds its centre."""
    import shapely
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    with decoding(image), opened_raster(image) as source:
        top, left, height, width = current_window() or Window(0, 0, *source.shape)
    labels = np.zeros((height, width), np.int16)
    near = shapely.STRtree(shapes).query(shapely.box(left, top, left + width, top + height))
    if len(near):
        rasterize(
            [(shapes[n], indices[n]) for n in sorted(near)],
            out=labels,
            transform=Affine.translation(left, top),
        )
    return labels


GEO = Format(
    "TIFFs, and polygons in .geojson or .gpkg files",
    _matches,
    _list,
    loose=True,
    has_masks=False,
    takes_lists=True,
    reads_windows=True,
)
