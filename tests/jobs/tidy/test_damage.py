"""Damage is noticed as a file is read, and the stage that made the file repairs it."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
import torch
from scenes import flip_a_bit

from scenelab import api
from scenelab.models.saved.tensor_files import is_sound, load_tensors, save_tensors
from scenelab.pipeline.data.shard_files import read_row, write_shard

STORED = {"train.freeze": "encoder", "train.frozen_features": "stored", "train.epochs": 1, "data.flip": False}


def each_flip(path):
    """Changes one bit after another, a seeded one in every byte."""
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 1 << int(rng.integers(8))]) + whole[place + 1 :])
        yield place


def test_no_flipped_bit_changes_what_a_shard_gives(tmp_path):
    row = {"id": "a", "image": b"photo", "label": b"label", "height": 3, "width": 4, "pixel_counts": [5, 7]}
    write_shard([row], path := tmp_path / "a.parquet")
    for place in each_flip(path):
        with suppress(api.InputError):
            assert read_row(path, 0) == row, place


def test_no_flipped_bit_changes_the_weights_that_are_loaded(tmp_path):
    tensors = {"weight": torch.arange(6.0).view(2, 3), "count": torch.tensor(3), "none": torch.zeros(0)}
    save_tensors(tensors, path := tmp_path / "a.safetensors")
    for _ in each_flip(path):
        if is_sound(path):
            torch.testing.assert_close(load_tensors(path), tensors, atol=0, rtol=0)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-99])


@pytest.mark.parametrize("damage", [lambda path: flip_a_bit(path, 0.3), truncate, lambda path: path.unlink()])
def test_ingesting_again_repairs_a_shard(team, damage):
    shard = max(team.root.glob("datasets/photos/shards/*"), key=lambda path: path.stat().st_size)
    whole = shard.read_bytes()
    damage(shard)
    assert [entry.file for entry in api.verify(**team.place).damaged] == [str(shard)]
    assert team.retrain(1).outcome == "unchanged"
    assert shard.read_bytes() == whole


def test_each_copy_of_a_model_repairs_the_other(team):
    for pattern in ("runs/*/model/model.safetensors", "mlflow-artifacts/**/model.safetensors"):
        whole = (path := next(team.root.glob(pattern))).read_bytes()
        flip_a_bit(path)
        with pytest.raises(api.InputError, match="checksum does not match"):
            api.load_model(path.parent)
        assert not api.verify(**team.place).is_sound
        assert [entry.repaired for entry in api.verify(repair=True, **team.place).damaged] == [True]
        assert path.read_bytes() == whole


def test_a_repeated_training_repairs_its_features_and_its_model_and_keeps_no_checkpoint(team):
    first = api.train("photos", "a", recipe="demo", settings=STORED, **team.place)
    whole = (weights := team.root / "runs/a/model/model.safetensors").read_bytes()
    for path in (*team.root.rglob("model.safetensors"), *list(team.root.rglob("*.arrow"))[::2]):
        flip_a_bit(path)
    assert api.train("photos", "a", recipe="demo", settings=STORED, **team.place).losses == first.losses
    assert (weights.read_bytes() == whole, list(team.root.glob("runs/*/checkpoints"))) == (True, [])


def change_a_digit(path):
    text = path.read_text()
    place = [digit.start() for digit in re.finditer("[1-8]", text)][-1]
    path.write_text(text[:place] + str(int(text[place]) + 1) + text[place + 1 :])


def test_verify_names_every_document_with_a_changed_digit(team):
    api.evaluate(team.first.run, "photos", split="val", **team.place)
    copies = {"class-weights.json", "decision.json"}  # which MLflow writes, for people to read
    documents = [path for path in team.root.rglob("*.json") if path.name not in copies]
    assert {"versions", "model", "streets", "stats", "attempts"} <= {path.parent.name for path in documents}
    for path in documents:
        whole = path.read_bytes()
        change_a_digit(path)
        assert [entry.file for entry in api.verify(**team.place).damaged] == [str(path)]
        path.write_bytes(whole)


@pytest.mark.parametrize("copy", ["runs/*/model", "mlflow-artifacts/models/*/artifacts/artifacts/model"])
def test_a_changed_card_is_repaired_from_the_other_copy(team, copy):
    whole = (card := next(team.root.glob(f"{copy}/model.json"))).read_bytes()
    change_a_digit(card)
    assert (api.verify(repair=True, **team.place).is_sound, card.read_bytes()) == (True, whole)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("change", [{"images": 3}, {"file": f"{'0' * 24}.parquet"}])
def test_a_changed_manifest_is_reported_and_costs_no_shard(team, change, has_checksum):
    shards = set(team.root.glob("datasets/photos/shards/*"))
    content = json.loads((manifest := next(team.root.glob("datasets/photos/versions/*"))).read_text())
    content["splits"]["train"][0] |= change
    manifest.write_text(json.dumps({k: v for k, v in content.items() if has_checksum or k != "checksum"}))
    with suppress(api.InputError):
        api.gc(keep=0, **team.place)
    assert set(team.root.glob("datasets/photos/shards/*")) == shards
    assert not api.verify(**team.place).is_sound
