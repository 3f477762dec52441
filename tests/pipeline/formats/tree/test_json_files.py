"""Deeply nested JSON is refused wherever a source may hold it."""

import pytest
from PIL import Image

from scenelab import api

COCO = """{"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "a"}],
"annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": %s}]}"""
LABELME = '{"imagePath": "a.png", "shapes": [{"label": "a", "points": %s}]}'


@pytest.mark.parametrize(
    ("name", "template", "depth"),
    [
        ("annotations.json", COCO, 700),
        ("annotations.json", COCO, 100_000),
        ("a.json", LABELME, 700),
        ("id2label.json", '{"0": %s}', 700),
        ("images/train/a.json", "%s", 100_000),
    ],
    ids=["COCO", "very deep COCO", "LabelMe", "class names", "sidecar"],
)
def test_deep_nesting_is_refused(name, template, depth, tmp_path):
    source = tmp_path / "source"
    for picture in ["a.png"] if template in (COCO, LABELME) else ["images/train/a.png", "labels/train/a.png"]:
        (source / picture).parent.mkdir(parents=True)
        Image.new("L", (8, 8)).save(source / picture)
    if template == "%s":
        (source / "classes.txt").write_text("a")
    (source / name).write_text(template % ("[" * depth + "]" * depth))
    with pytest.raises(api.InputError, match="nests"):
        api.ingest(source, workspace=tmp_path / "workspace", progress=False)
