import json
from pathlib import Path

import numpy as np
from layouts import save
from PIL import ImageOps
from readings import by_id, ingested, texture

from scenelab.pipeline.context import Context
from scenelab.pipeline.ingest.check import check

MASK = np.eye(72, 96, dtype=np.uint8)


def write(root, photos):
    for name, photo in photos.items():
        save(root, f"{name}.png", photo)
        save(root, f"{name}_mask.png", MASK)
    save(root, "classes.txt", "a\nb")
    return root


def frames(scenes, numbers):
    return {f"{s}-{n}": texture(s).point(lambda level, n=n: level + n) for s in scenes for n in numbers}


def placed(source):
    return {id: split for id, (split, _) in by_id(ingested(source)).items()}


def test_check_shows_the_pairs_across_splits(workspace, tmp_path):
    blank = np.zeros((72, 96), np.uint8)
    write(
        tmp_path, {"train/a": texture(0), "train/same": texture(0), "train/b": texture(1), "train/0": blank}
    )
    write(tmp_path, {"test/<b>": ImageOps.mirror(texture(1)), "test/c": texture(2), "test/0": blank})
    result = check(Context(workspace), tmp_path)
    assert result.near_duplicates == [(str(tmp_path / "train/b.png"), str(tmp_path / "test/<b>.png"))]
    assert [finding.kind for finding in result.warnings] == ["near duplicates in two splits"]
    assert 'alt="b beside &lt;b&gt;"' in Path(result.page).read_text(encoding="utf-8")


def test_a_made_validation_split_keeps_near_duplicates_together(workspace, tmp_path):
    source = write(tmp_path / "source", frames(range(12), range(4)))
    sides = {(id.partition("-")[0], split) for id, split in placed(source).items()}
    assert (len(sides), {split for _, split in sides}) == (12, {"train", "val"})
    result, dataset = check(Context(workspace), source), ingested(source)
    assert (result.near_duplicates, result.splits) == ([], dataset.sizes())
    named = {shard.file for shards in dataset.manifest.splits.values() for shard in shards}
    assert {path.name for path in (dataset.folder / "shards").iterdir()} == named


def test_placed_images_stay_and_new_twins_join_them(tmp_path, caplog):
    source = write(tmp_path / "source", frames(range(12), [5, 6]))
    first = placed(source)
    second = placed(write(source, frames(range(12), [0, 1])))
    assert second == {id: first[id.partition("-")[0] + "-5"] for id in second}
    assert placed(source) == second
    assert "New or changed images: 0. Unchanged: 48" in caplog.text
    save(source, "dataset.yaml", "validation: 0.6")
    assert list(placed(source).values()).count("val") > list(second.values()).count("val")


def test_twins_that_an_older_scenelab_parted_stay_where_they_were(tmp_path, caplog):
    """These names give four of the twenty images to val, so the draw by name needs no correction."""
    source = write(tmp_path / "source", {f"10-{n}": texture(n) for n in range(20)})
    first, dataset = placed(source), ingested(source)
    path = dataset.folder / f"versions/{dataset.manifest.version}.json"
    path.write_text(json.dumps(dataset.manifest.model_dump(exclude={"levels", "validation"})))
    assert placed(write(source, frames([10], range(20)))) == first
    assert "near duplicates in two splits" in caplog.text


def test_frames_of_one_scene_give_no_validation_split_and_say_so(workspace, tmp_path):
    result = check(Context(workspace), write(tmp_path, frames([0], range(20))))
    assert result.splits == {"train": 20}
    assert "no validation split is made" in result.warnings[0].text()
