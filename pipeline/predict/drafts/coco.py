"""COCO's instances, as CVAT lays them out: each connected region in run lengths, which keep its holes."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools import mask as rle

from scenelab.pipeline.predict.drafts.base import BACKGROUND, MARK, Draft, Target, Written
from scenelab.pipeline.predict.drafts.regions import regions


def write(target: Target, drafts: Iterable[Draft]) -> Written:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, draft in enumerate(drafts, 1):
        height, width = draft.labels.shape
        images.append(
            {"id": number, "file_name": draft.name + draft.suffix, "height": height, "width": width}
        )
        target.add(f"images/default/{draft.name}{draft.suffix}", draft.photo)
        for label, box, inside in regions(draft.labels, diagonal=True):
            if label == BACKGROUND:
                continue
            mask = np.zeros((height, width), np.uint8, order="F")
            mask[box] = inside
            encoded = rle.encode(mask)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": label,
                    "segmentation": {"size": [height, width], "counts": encoded["counts"].decode()},
                    "area": int(inside.sum()),
                    "bbox": rle.toBbox(encoded).tolist(),
                    "iscrowd": 1,  # which is how COCO tells run lengths from polygons
                }
            )
        yield draft
    categories = [{"id": n, "name": name, "supercategory": ""} for n, name in enumerate(target.classes)][1:]
    content = {"info": {"description": MARK}, "licenses": [], "categories": categories}
    target.add(
        "annotations/instances_default.json",
        json.dumps(content | {"images": images, "annotations": annotations}),
    )
