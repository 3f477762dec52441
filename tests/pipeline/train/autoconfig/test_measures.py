import numpy as np
import pytest
import torch
from PIL import Image
from scenes import stored, write_scenes
from untrained import SMALL_VIT

from scenelab.jobs.recipes import load_recipe
from scenelab.models.images.labels import VOID
from scenelab.pipeline.train.autoconfig.measures import class_widths, measure_data, measure_footprint
from scenelab.pipeline.train.initialization import initial_network


def test_a_stripe_has_its_width_and_a_class_without_a_border_has_none():
    labels = np.zeros((20, 30), np.int16)
    assert class_widths(labels) == class_widths(labels + VOID) == {}
    labels[:, 10:13], labels[:, 13:18] = 2, VOID
    assert class_widths(labels) == {0: 22, 2: 3}


def test_the_typical_image_is_the_median_one(tmp_path):
    images = stored(write_scenes(tmp_path / "source", {"train": 130}), tmp_path / "shards")
    found = measure_data(images, images)
    assert (found.images, found.validation_images) == (130, 130)
    assert (found.height, found.width) in {(24, 32), (17, 41)}
    assert 3 < found.thin < 12


def test_the_footprint_follows_the_classes_and_what_is_frozen():
    def footprint(classes, *settings):
        recipe = load_recipe("fast", ["model.pretrained=false", "model.backbone=resnet10t", *settings])
        network = initial_network(recipe.provisional(), list(map(str, range(classes))))
        found = measure_footprint(network, recipe)
        assert network.training
        assert all(parameter.requires_grad for parameter in network.parameters())
        return found

    two, many, frozen = footprint(2), footprint(170), footprint(2, "train.freeze=backbone")
    assert frozen.fixed_bytes < two.fixed_bytes == pytest.approx(many.fixed_bytes, rel=0.01)
    assert 0 < frozen.bytes_per_pixel < two.bytes_per_pixel < many.bytes_per_pixel - 168 * 4


@pytest.mark.parametrize("cracked", [range(130), [1, 65]], ids=["common", "between the sampled images"])
def test_a_thin_class_is_measured_beside_a_wide_one_however_rare_it_is(tmp_path, cracked):
    source = write_scenes(tmp_path / "source", {"train": 130})
    for path in sorted(source.glob("labels/train/*")):
        labels = np.zeros_like(np.asarray(Image.open(path)))
        labels[8:10] = int(path.stem) in cracked
        Image.fromarray(labels).save(path)
    assert measure_data(stored(source, tmp_path / "shards")).thin == 2


@pytest.mark.parametrize("token", [12, 16])
def test_a_token_takes_the_same_bytes_and_about_two_operations_for_each_weight_at_any_size(token):
    model = SMALL_VIT | {"pretrained": False, "token": token}
    recipe = load_recipe("quick", ["train.max_minutes=1"], {f"model.{key}": model[key] for key in model})
    network = initial_network(recipe.provisional(), ["a", "b"])
    found = measure_footprint(network, recipe)
    maps = network.backbone.frozen_maps(torch.zeros(1, 3, 96, 96), None).maps
    stored_bytes = sum(2 * stage.numel() for stage in maps if stage.shape[3] > 1)
    assert found.feature_bytes_per_token == stored_bytes / (96 / token) ** 2
    weights = sum(tensor.numel() for tensor in network.backbone.encoder.blocks.parameters())
    assert found.feature_flops_per_token == pytest.approx(2 * weights, rel=0.5)
