"""CVAT's "Segmentation mask 1.1": Pascal VOC's folders, with a table of colours."""

from collections.abc import Iterable
from zipfile import ZipFile

import numpy as np
from PIL import Image

from scenelab.pipeline.formats.layouts.voc import voc_colour
from scenelab.pipeline.predict.drafts.base import BACKGROUND, Draft, Target, Written
from scenelab.pipeline.predict.drafts.masks import marked
from scenelab.pipeline.predict.drafts.regions import regions

UPLOAD = "upload-to-cvat.zip"
MOST_OBJECTS = 255  # that its instance masks can tell apart
ADVICE = (
    "CVAT turns these masks into polygons, which wears thin objects away, unless you switch off "
    '"Convert masks to polygons" as you upload them. '
    'With --format coco, uploaded as "COCO 1.0", they stay exact'
)


def holds_name(name: str) -> bool:
    """Whether labelmap.txt can hold this name. There a colon ends it, and `#` starts a comment."""
    return name.splitlines() == [name] and ":" not in name and not name.startswith("#")


def write(target: Target, drafts: Iterable[Draft]) -> Written:
    colours = [(0, 0, 0), *target.palette[1:]]
    if len(set(colours)) < len(colours):
        colours = list(map(voc_colour, range(len(colours))))
    lines = (f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in zip(target.classes, colours, strict=True))
    target.add("labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(lines))
    class_colours = np.array(colours, np.uint8)
    object_colours = np.array([voc_colour(number) for number in range(1 + MOST_OBJECTS)], np.uint8)
    names = []
    for draft in drafts:
        names.append(draft.name)
        target.add(f"JPEGImages/{draft.name}{draft.suffix}", draft.photo)
        masks = {"Class": class_colours[draft.labels], "Object": object_colours[_objects(draft)]}
        for kind, mask in masks.items():
            target.add(f"Segmentation{kind}/{draft.name}.png", marked(Image.fromarray(mask), ".png"))
        yield draft
    target.add("ImageSets/Segmentation/default.txt", "".join(f"{name}\n" for name in names))
    uploaded = [target.folder / "labelmap.txt", *target.folder.glob("[IS]*/**/*.*")]
    with ZipFile(target.folder / UPLOAD, "w") as archive:
        for path in uploaded:
            archive.write(path, path.relative_to(target.folder))


def _objects(draft: Draft) -> np.ndarray:
    """Numbers the objects. A class's regions become one object where there would be too many."""
    found = [region for region in regions(draft.labels, diagonal=True) if region.label != BACKGROUND]
    numbers = np.zeros_like(draft.labels)
    classes = sorted({region.label for region in found})
    for number, (label, box, inside) in enumerate(found):
        numbers[box][inside] = 1 + (
            number if len(found) <= MOST_OBJECTS else classes.index(label) % MOST_OBJECTS
        )
    return numbers
