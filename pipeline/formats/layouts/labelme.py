"""LabelMe (Wada): a JSON file of shapes for each image."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, StringConstraints

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import MOST_PIXELS
from scenelab.pipeline.formats.base import CLASS_TABLE, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import decoding, photo_shape, too_large
from scenelab.pipeline.formats.labels.legend import after_background, is_background
from scenelab.pipeline.formats.labels.name_lists import IGNORE, numbered_names
from scenelab.pipeline.formats.problems import BadAnnotation, Problem, SameName, UnknownValue, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree, split_and_name
from scenelab.pipeline.formats.tree.json_files import Side, has_keys, read_json
from scenelab.pipeline.formats.tree.pairing import pair_labels

_CLASS_LISTS = ("labels.txt", "classes.txt", "class_names.txt")
LINE_WIDTH = 10
POINT_RADIUS = 5
_FEWEST_POINTS = {"polygon": 3, "oriented_rectangle": 4, "linestrip": 2, "line": 2, "point": 1, "points": 1}
_FEWEST_POINTS |= {"rectangle": 2, "circle": 2, "mask": 2}

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class _Shape(BaseModel):
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    mask: str | None = None


class _Content(BaseModel):
    shapes: list[_Shape]
    imagePath: str = ""
    imageData: str | None = None
    imageHeight: Side = None
    imageWidth: Side = None


class _Summary(NamedTuple):
    labels: set[str]
    image_name: str
    has_image: bool


def _read(path: Path) -> _Content:
    return read_json(path, _Content, "LabelMe")


def _summarise(path: Path) -> _Summary | Problem:
    try:
        content = _read(path)
    except Problem as problem:
        return problem
    name = files.plain_path(content.imagePath).rpartition("/")[2]
    return _Summary({shape.label for shape in content.shapes}, name, bool(content.imageData))


def _read_photo(path: Path) -> bytes:
    """A JSON file stands for the photo that it embeds."""
    if files.is_picture(path):
        return files.read_bytes(path)
    with decoding(path):
        return base64.b64decode(_read(path).imageData or "")


def _draw(path: Path, image: Path, indices: dict[str, int], exif: str | None) -> LabelMap:
    """Later shapes lie on top."""
    content = _read(path)
    height, width = content.imageHeight, content.imageWidth
    if not height or not width:
        height, width = photo_shape(image, _read_photo(image), exif)
    if width * height > MOST_PIXELS:
        raise too_large(path)
    canvas = Image.new("I", (width, height))
    for number, shape in enumerate(content.shapes, 1):
        kind = shape.shape_type or "polygon"
        if shape.label not in indices:
            raise UnknownValue(
                path, f"the label {shape.label!r} is no class.", "add it to the list of classes."
            )
        if len(shape.points) < _FEWEST_POINTS.get(kind, math.inf):
            raise BadAnnotation(
                path,
                f"shape {number} is a {kind!r} of {len(shape.points)} points, which cannot be drawn.",
                "draw it again in LabelMe, or remove it.",
            )
        with decoding(path):
            _draw_shape(canvas, kind, shape, indices[shape.label])
    return np.asarray(canvas).astype(np.int16)


def _draw_shape(canvas: Image.Image, kind: str, shape: _Shape, index: int) -> None:
    draw = ImageDraw.Draw(canvas)
    points = shape.points
    corners = np.min(points, axis=0).tolist(), np.max(points, axis=0).tolist()
    match kind:
        case "rectangle":
            draw.rectangle([*corners[0], *corners[1]], index)
        case "circle":
            draw.circle(points[0], math.dist(*points[:2]), index)
        case "line" | "linestrip":
            draw.line(points, index, LINE_WIDTH)
        case "point" | "points":
            for point in points:
                draw.circle(point, POINT_RADIUS, index)
        case "mask":
            inside = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape.mask or ""))).convert("L")) > 0
            canvas.paste(index, (int(corners[0][0]), int(corners[0][1])), Image.fromarray(inside))
        case _:
            draw.polygon(points, index, index)


def _is_labelme(path: Path) -> bool:
    return has_keys(path, "shapes", "imagePath")


def _listed_names(path: Path) -> list[str]:
    """LabelMe takes each line for a name, whatever it holds. Other lists may have numbers and comments."""
    lines = files.read_lines(path)
    is_labelmes = lines[:2] == [IGNORE, "_background_"]
    return lines if is_labelmes else list(numbered_names(path).values())


def _list(root: Path, reading: Reading) -> Listing:
    if reading.description.class_of:
        reading.description.refuse_classes("shapes have names, and no values")
    paths = files.walk(root)
    stems = {path.stem for path in paths if files.is_picture(path)}
    notes = {path for path in files.with_suffix(paths, ".json") if path.stem in stems or _is_labelme(path)}
    tree = Tree.of([path for path in paths if path in notes or files.is_picture(path)])
    images, labels = tree.named(notes.__contains__)
    pairs, lone, clashes = pair_labels(images, labels)
    problems: list[Problem] = [problem for problem in clashes if isinstance(problem, SameName)]
    summaries = dict(zip(sorted(notes), reading.parallel(_summarise, sorted(notes)), strict=True))
    problems += [summary for summary in summaries.values() if isinstance(summary, Problem)]
    whole = {path: summary for path, summary in summaries.items() if isinstance(summary, _Summary)}
    drawn = {label for summary in whole.values() for label in summary.labels}
    # A list fixes the classes' order, and catches a mistyped label.
    lists = [] if reading.description.names else [p for p in paths if p.name.lower() in _CLASS_LISTS]
    listed = [name for path in lists for name in _listed_names(path)]
    classes = after_background(
        name for name in reading.description.names or listed or sorted(drawn) if name != IGNORE
    )
    indices = {name: index for index, name in enumerate(classes)} | {IGNORE: VOID}
    indices |= dict.fromkeys(sorted(filter(is_background, drawn)), 0)

    def sample(key: str, image: Path, label: Path) -> Sample:
        read = partial(_draw, image=image, indices=indices, exif=reading.description.exif)
        return Sample(*split_and_name(key), image, label, read, _read_photo)

    samples = [sample(*pair) for pair in pairs if pair.label in whole]

    unpaired = {problem.subject: problem for problem in clashes if isinstance(problem, Unpaired)}
    spare = {(key.rpartition("/")[0], files.plain_text(path.name)): (key, path) for key, path in lone}
    for key, path in labels:
        if str(path) not in unpaired or path not in whole:
            continue
        if named := spare.pop((key.rpartition("/")[0], whole[path].image_name), None):
            samples.append(sample(*named, path))
        elif whole[path].has_image:
            samples.append(sample(key, path, path))
        else:
            problems.append(unpaired[str(path)])
    fix = "label it, or save it in LabelMe without shapes if it shows nothing."
    problems += [Unpaired(path, "it has no JSON file.", fix) for _, path in spare.values()]
    samples, doubts = with_folder_splits(tree, samples)
    return Listing(classes, samples, None, problems + doubts, True, dict.fromkeys(lists, CLASS_TABLE))


LABELME = Format(
    "NAME.jpg and NAME.json",
    lambda root: any(map(_is_labelme, files.with_suffix(files.walk(root), ".json")[:20])),
    _list,
    loose=True,
    has_masks=False,
    takes_lists=True,
)
