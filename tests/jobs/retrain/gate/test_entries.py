import numpy as np
from PIL import Image

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.entries import entries, groups_of
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.provenance.record import Seen, seen_in
from scenelab.pipeline.storage.workspace import Workspace


def test_near_duplicates_and_group_mates_of_training_photos_do_not_decide(tmp_path):
    rng, rows = np.random.default_rng(0), ["image,mask,split,group"]
    photos = [
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).resize((96, 96)) for _ in "12345"
    ]
    listed = {
        "a": (photos[0], "train", "monday"),
        "b": (photos[1], "train", "tuesday"),
        "copy": (photos[0].resize((80, 80)), "val", "friday"),
        "mate": (photos[2], "val", "tuesday"),
        "new1": (photos[3], "val", "friday"),
        "new2": (photos[4], "val", "saturday"),
    }
    (source := tmp_path / "source").mkdir()
    for name, (photo, split, group) in listed.items():
        photo.save(source / f"{name}.jpg")
        Image.fromarray(np.tri(*photo.size, dtype=np.uint8)).save(source / f"{name}-mask.png")
        rows.append(f"{name}.jpg,{name}-mask.png,{split},{group}")
    (source / "dataset.yaml").write_text("table: list.csv\nclasses: [above, below]\nvalidation: 0")
    workspace = Workspace.at(tmp_path / "workspace")
    for name, own in (("before", rows[1:3]), ("days", rows[3:])):
        (source / "list.csv").write_text("\n".join([rows[0], *own]))
        ingest(Context(workspace), source, name)
    dataset, seen = Dataset.open(workspace, "days"), seen_in(Context(workspace), [("before", "train")])
    chosen = entries(Context(workspace), dataset, "val", seen, CommonClasses.same(dataset.manifest.classes))
    assert [entry.images[entry.index].id for entry in chosen] == ["new1", "new2"]
    every = entries(Context(workspace), dataset, "val", Seen(), CommonClasses.same(dataset.manifest.classes))
    groups = dict(zip((entry.images[entry.index].id for entry in every), groups_of(every), strict=True))
    assert groups["copy"] == groups["new1"]
    assert len(set(groups.values())) == 3
