import numpy as np
from layouts import DRAWN, save
from readings import ABC, ingested, texture, tiff

from scenelab.pipeline.context import Context
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.ingest.fingerprints import known_samples
from scenelab.pipeline.storage.workspace import Workspace


def test_ingest_and_the_index_give_a_photo_one_identity(tmp_path):
    save(source := tmp_path / "source", "classes.txt", ABC)
    save(source, "images/train/plain.png", texture(0))
    save(source, "images/train/deep.tif", tiff(np.asarray(texture(1))[..., 0] * np.uint16(16)))
    for name in ("plain", "deep"):
        save(source, f"labels/train/{name}.png", np.resize(DRAWN, (72, 96)))
    dataset = ingested(source)
    at_ingest = {known.summary.id: known.summary.photo[:2] for known in known_samples(dataset.folder)}
    assert all(digest and perceptual_hash for digest, perceptual_hash in at_ingest.values())
    context = Context(Workspace.at(dataset.folder.parents[1]))
    for _ in range(2):  # computed, and then read
        assert {photo.id: photo.identity[:2] for photo in photos_of(context, dataset, ["train"])} == at_ingest
