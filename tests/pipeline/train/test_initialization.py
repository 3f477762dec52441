import pytest
import timm
import torch
from untrained import make_model

from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.train.initialization import frozen_modules, initial_network

SKIPS = {"backbone": "tiny", "upsampling": "skips", "finest": 2, "detail_backbone": "resnet10t"}


def test_details_come_from_the_start_even_with_other_classes_and_freeze_with_the_backbone():
    start, recipe = make_model(**SKIPS), Recipe(model=SKIPS, train={"seed": 1, "freeze": "backbone"})
    network = initial_network(recipe, ["a", "b"], start)
    torch.testing.assert_close(network.details.state_dict(), start.network.details.state_dict())
    assert network.details in frozen_modules(network, recipe)


def test_details_that_the_start_lacks_come_from_their_own_weights(tmp_path):
    weights = timm.create_model("resnet10t").state_dict()
    torch.save(weights, tmp_path / "detail.pth")
    recipe = Recipe(model=SKIPS | {"detail_weights": str(tmp_path / "detail.pth")})
    network = initial_network(recipe, ["c0", "c1", "c2"], make_model())
    assert torch.equal(network.details.encoder.conv1[0].weight, weights["conv1.0.weight"])


def test_a_transformer_cannot_start_from_its_fixed_size_twin():
    start = make_model(backbone="test_vit")
    with pytest.raises(InputError, match=r"test_vit with model\.any_size"):
        initial_network(Recipe(model={"backbone": "test_vit", "any_size": True}), start.card.classes, start)


@pytest.mark.parametrize("backbone", ["tiny", "cnn65", "test_vit"])
def test_a_backbone_that_is_no_chain_of_stages_cannot_be_cut(backbone):
    recipe = Recipe(model={"backbone": backbone, "pretrained": False}, train={"frozen_blocks": 2})
    with pytest.raises(InputError, match=r"train\.frozen_blocks: .* cannot be cut"):
        initial_network(recipe, ["a", "b"])


@pytest.mark.parametrize(
    ("backbone", "stages", "trained"),
    [
        ("vgg-conv5", 4, {"features_24", "features_26", "features_28"}),
        ("resnet10t", 3, {"layer3", "layer4"}),
    ],
)
def test_a_cnn_trains_only_the_stages_after_its_cut(backbone, stages, trained):
    recipe = Recipe(model={"backbone": backbone, "pretrained": False}, train={"frozen_blocks": stages})
    network = initial_network(recipe, ["a", "b"])
    for layer in frozen_modules(network, recipe):
        layer.requires_grad_(False)
    weights = network.backbone.encoder.named_parameters()
    assert {name.partition(".")[0] for name, weight in weights if weight.requires_grad} == trained
