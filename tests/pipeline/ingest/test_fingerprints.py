import json
import pickle
import tarfile
from pathlib import Path

import layouts
import pytest
from layouts import DRAWN, MASK_LAYOUTS, SHAPE_LAYOUTS, random_maps, save
from readings import by_id, ingested
from scenes import listed

from scenelab.pipeline.ingest.fingerprints import KNOWN_FILE, KnownSamples, fingerprints


@pytest.mark.parametrize("write", MASK_LAYOUTS + SHAPE_LAYOUTS)
def test_a_fingerprint_is_the_same_after_use_and_in_another_process(tmp_path, write):
    """Threads share a reader that may have been used, and a Ray task gets a pickled copy."""
    write(tmp_path, *[random_maps(0)] * (write in MASK_LAYOUTS))
    samples = listed(tmp_path).samples
    fresh = fingerprints(samples, 3, tmp_path)
    for copies in (samples, pickle.loads(pickle.dumps(samples)), listed(tmp_path).samples):
        for sample in copies:
            sample.read_label(sample.label)
        assert (
            fingerprints(copies, 3, tmp_path)
            == fingerprints(pickle.loads(pickle.dumps(copies)), 3, tmp_path)
            == fresh
        )


def test_untouched_images_in_many_shards_are_never_called_changed(tmp_path, caplog):
    layouts.folder(source := tmp_path / "source", dict.fromkeys(range(200), DRAWN))
    assert len(ingested(source).manifest.splits["train"]) > 1
    for _ in range(2):
        caplog.clear()
        ingested(source)
        assert "New or changed images: 0. Unchanged: 200" in caplog.text


def test_a_change_in_any_of_an_images_masks_is_seen(tmp_path):
    layouts.binary_masks(source := tmp_path / "source", {"x": DRAWN})
    assert by_id(ingested(source))["x"][1].labels.max() == 2
    save(source, "x_c_d.png", DRAWN > 9)
    assert by_id(ingested(source))["x"][1].labels.max() == 1


def test_what_another_scenelab_read_is_read_again(tmp_path, caplog):
    layouts.folder(source := tmp_path / "source", {"x": DRAWN})
    path = ingested(source).folder / "files.json"
    path.write_text(path.read_text().replace('"code": "', '"code": "other'))
    ingested(source)
    assert "Unchanged" not in caplog.text


@pytest.mark.parametrize("release", ["2ed16f9", "0ae3026"])
def test_what_a_release_remembered_still_tells_labels_from_drafts(release):
    with tarfile.open(Path(__file__).parents[2] / f"released/workspace-{release}.tar.xz") as archive:
        stored = archive.extractfile(next(n for n in archive.getnames() if n.endswith(KNOWN_FILE))).read()
    entries = json.loads(stored)["splits"]
    samples = KnownSamples.parse(stored, KNOWN_FILE).samples
    assert len(samples) == sum(map(len, entries.values())) > 0
    for summary, _, shard, _ in samples:
        entry = entries[summary.split][summary.id]
        assert (summary.photo.long_digest, shard) == (entry["photo"], entry["shard"])
        assert (summary.borders, sum(summary.pixels.values())) == (
            entry.get("borders", 0),
            sum(entry["pixels"].values()),
        )
