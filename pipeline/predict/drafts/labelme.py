"""LabelMe: a JSON file of polygons beside each photo."""

import json
from collections.abc import Iterable
from pathlib import PurePosixPath

from scenelab.pipeline.formats.labels.name_lists import IGNORE
from scenelab.pipeline.predict.drafts.base import BACKGROUND, MARK, Draft, Target, Written
from scenelab.pipeline.predict.drafts.regions import draw_polygons, stacked_polygons


def holds_name(name: str) -> bool:
    """Whether labels.txt, which has a line for each class, can hold this name."""
    return name.splitlines() == [name] and name != IGNORE


def write(target: Target, drafts: Iterable[Draft]) -> Written:
    names = ["_background_", *target.classes[1:]]
    target.add("labels.txt", "".join(f"{name}\n" for name in (IGNORE, *names)))
    for draft in drafts:
        polygons = stacked_polygons(draft.labels, BACKGROUND)
        common: dict[str, object] = {
            "shape_type": "polygon",
            "group_id": None,
            "flags": {},
            "description": MARK,
        }
        content = {
            "version": "5.4.1",
            "flags": {},
            "shapes": [
                {"label": names[label], "points": points.tolist()} | common for label, points in polygons
            ],
            "imagePath": PurePosixPath(draft.name).name + draft.suffix,
            "imageData": None,
            "imageHeight": draft.labels.shape[0],
            "imageWidth": draft.labels.shape[1],
        }
        target.add(draft.name + draft.suffix, draft.photo)
        target.add(f"{draft.name}.json", json.dumps(content))
        yield draft._replace(labels=draw_polygons(polygons, draft.labels.shape, BACKGROUND))
