from itertools import product

import pytest
import torch
from untrained import SMALL_VIT, make_levels

from scenelab.models.errors import InputError
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.decoder import GuidedDecoder
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.nn.symmetry import IDENTITY, Symmetry

GUIDED = {
    "upsampling": "guided",
    "detail_backbone": "plain",
    "sweeps": True,
    "hidden": 8,
    "pretrained": False,
}


def build(bands=None, **settings):
    torch.manual_seed(0)
    return LabelingNetwork(ModelConfig(**GUIDED | settings), 3, bands)


@pytest.mark.parametrize(
    "settings",
    [
        *(SMALL_VIT | {"token": token} for token in (8, 12, 24)),
        {"backbone": "tiny"},
        {"backbone": "resnet10t"},
    ],
)
def test_every_pixel_gets_scores_and_every_part_a_gradient(settings):
    network = build(**settings)
    for size in [(1, 1), (37, 70)]:
        scores = network(255 * torch.rand(2, 3, *size))
        assert scores.shape == (2, 3, *size)
    scores.square().mean().backward()
    parts = network.context, network.details, network.decoder
    assert all(weights.grad.any() for part in parts for weights in part.parameters())


def test_a_further_band_joins_the_pixels():
    network, image = build(make_levels().bands, **SMALL_VIT, token=12).eval(), torch.rand(1, 4, 48, 48)
    image = image.repeat(1, 2, 1, 1)[:, : network.channels]
    network(255 * image).square().sum().backward()
    assert all(output.weight.grad.any() for output in network.band_path.outputs.values())


@pytest.mark.parametrize("symmetry", [Symmetry(*way) for way in product([False, True], range(4))], ids=str)
@torch.no_grad()
def test_stored_tokens_and_their_quarters_turn_with_the_pixels(symmetry):
    network, image = build(**SMALL_VIT, token=12, sweeps=False).eval(), 255 * torch.rand(1, 3, 48, 72)
    for name, weights in network.decoder.named_parameters():
        if not name.startswith(("token_", "scores4")):  # these have a direction
            weights.zero_()
    frozen = network.backbone.frozen_maps(network.padded(image), None)
    turned = network(symmetry(image), frozen=frozen._replace(symmetry=symmetry))
    assert turned.std((2, 3)).min() > 1e-3
    torch.testing.assert_close(turned, symmetry(network(image, frozen=frozen)))


@torch.no_grad()
def test_an_even_area_gets_even_scores_and_no_checkerboard():
    torch.manual_seed(0)
    decoder = GuidedDecoder(8, {4: 8, 2: 8}, classes=3, sweeps=False).eval()
    for weights in decoder.token_quarters.parameters():
        weights.zero_()
    tokens, at4, at2 = (torch.randn(1, 8, 1, 1).expand(1, 8, side, side) for side in (8, 32, 64))
    middle = decoder(tokens, {4: at4, 2: at2}, IDENTITY)[:, :, 48:80, 48:80]
    torch.testing.assert_close(middle, middle[:, :, :1, :1].expand_as(middle))


def test_a_detail_path_without_a_stride_of_two_is_refused():
    with pytest.raises(InputError, match="lacks a stage at stride 2"):
        build(backbone="tiny", detail_backbone="convnext_atto")


@pytest.mark.parametrize("step", [2, 4])
@torch.no_grad()
def test_a_grid_of_pixels_gets_the_scores_that_it_has_among_all_pixels(step):
    network = build(backbone="tiny").eval()
    padded = network.padded(255 * torch.rand(2, 3, 24, 40))
    everywhere = network.pixel_scores(padded)
    for top, left in product(range(step), repeat=2):
        found = network.pixel_scores(padded, step=step, start=(top, left))
        torch.testing.assert_close(found, everywhere[:, :, top::step, left::step])
