import json

import pytest
from layouts import DRAWN, photo, save
from scenes import listed

from scenelab.models.errors import InputError

POINTS = [[1, 1], [9, 1], [9, 9]]
STUDIO = {"from_name": "label", "value": {"points": POINTS, "polygonlabels": ["rust"]}}
REGION = {"shape_attributes": {"name": "polygon", "all_points_x": [1, 9, 9], "all_points_y": [1, 1, 9]}}
EXPORTS = [
    ("Label Studio", "project-3.json", json.dumps([{"annotations": [{"result": [STUDIO]}]}], indent=2)),
    ("Label Studio", "out/least.json", json.dumps([{"image": "0.jpg", "label": [STUDIO["value"]]}])),
    ("Label Studio", "project.csv", 'image,label\n0.jpg,"[{""polygonlabels"": [""rust""]}]"'),
    ("Label Studio", "masks/task-4{}-annotation-7-by-1-tag-tree-0.png", DRAWN),
    ("Label Studio", "task-{}-annotation-7-by-me-tag-tree-0.png", DRAWN),
    ("CVAT", "annotations.xml", '<?xml version="1.0"?>\r\n<annotations>\r\n  <version>1.1</version>'),
    ("CVAT", "job_7/clip.xml", '\ufeff<annotations><track id="0" label="car">'),
    ("Supervisely", "ann/{}.jpg.json", json.dumps({"objects": [{"classTitle": "bag", "points": POINTS}]})),
    ("Supervisely", "meta.json", json.dumps({"classes": [], "projectType": "images"})),
    ("VGG Image Annotator", "images/regions.json", json.dumps({"0.jpg123": {"regions": [REGION]}})),
    ("VGG Image Annotator", "project.json", json.dumps({"_via_settings": {}})),
    ("VGG Image Annotator", "via.csv", "filename,region_id,region_shape_attributes,region_attributes\n"),
    ("Parquet", "data/train-00000-of-00001.parquet", b"PAR1"),
]


@pytest.mark.parametrize(("tool", "name", "content"), EXPORTS)
def test_an_export_that_is_not_read_is_named_with_its_tool(tmp_path, tool, name, content):
    for number in range(4):
        save(tmp_path, f"images/shot{number}.jpg", photo(number))
        save(tmp_path, name.format(number), content)
    with pytest.raises(InputError, match=tool) as caught:
        listed(tmp_path)
    assert caught.value.subject == str(tmp_path / name.format(0))


@pytest.mark.parametrize(("name", "content"), [export[1:] for export in EXPORTS if "{" not in export[1]])
def test_such_a_file_beside_masks_that_pair_does_no_harm(tmp_path, name, content):
    save(tmp_path, "images/a.jpg", photo(0))
    save(tmp_path, "masks/a.png", DRAWN)
    save(tmp_path, "classes.txt", "a\nb\nc")
    save(tmp_path, name, content)
    assert [sample.id for sample in listed(tmp_path).samples] == ["a"]


def test_a_folder_of_videos_is_named_as_such(tmp_path):
    save(tmp_path, "drive.mp4", b"\0\0\0\x18ftypisom" + bytes(40))
    with pytest.raises(InputError, match=r"drive\.mp4: it is a video"):
        listed(tmp_path)
