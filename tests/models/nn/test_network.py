import pytest
import torch
import torch.nn.functional as F

from scenelab.models import DagRnn
from scenelab.models.errors import InputError
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.deconvolution import Deconvolution
from scenelab.models.nn.network import LabelingNetwork


def build(backbone="tiny", **settings):
    torch.manual_seed(0)
    return LabelingNetwork(ModelConfig(backbone=backbone, pretrained=False, hidden=8, **settings), classes=3)


@pytest.mark.parametrize(
    ("backbone", "context"),
    [
        *(("tiny", context) for context in ("none", "enn", "dag4", "dag8")),
        *(
            (name, "dag8")
            for name in ("cnn65", "vgg-conv5", "resnet18", "convnext_atto", "mobilenetv3_small_050")
        ),
        ("test_vit", "dag8"),
        ("swin_tiny_patch4_window7_224", "enn"),
    ],
)
def test_any_size_trains(backbone, context):
    network = build(backbone, context=context)
    for size in [(1, 1), (37, 70)]:
        scores = network(255 * torch.rand(1, 3, *size))
        assert scores.shape == (1, 3, *size)
    scores.square().mean().backward()
    assert next(network.backbone.parameters()).grad.any()
    assert all(parameter.grad.isfinite().all() for parameter in network.context.parameters())


@pytest.mark.parametrize(
    ("context", "sees_far"), [("none", False), ("enn", False), ("dag4", True), ("dag8", True)]
)
def test_only_the_dag_sees_beyond_the_backbone(context, sees_far):
    image = (255 * torch.rand(1, 3, 64, 64)).requires_grad_()
    build(context=context)(image)[0, 0, 0, 0].backward()
    assert image.grad[..., 40:, 40:].any() == sees_far


def test_cnn65_cells_are_the_centred_patches():
    network, image = build("cnn65", context="none"), 255 * torch.rand(1, 3, 96, 96)
    cells = network.context(network.backbone((image / 255 - network.mean) / network.std))
    y, x = 8 * 4 + 4, 8 * 6 + 4
    patch = network.classify_patches(image[..., y - 32 : y + 33, x - 32 : x + 33])
    torch.testing.assert_close(patch[..., 0, 0], cells[..., 4, 6], atol=1e-4, rtol=0)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("stride", [4, 8, 32])
def test_deconvolution_starts_bilinear_and_is_a_transposed_convolution(stride, dense):
    layer, scores = Deconvolution(3, stride, dense), torch.randn(2, 3, 4, 5)
    torch.testing.assert_close(layer(scores), F.interpolate(scores, scale_factor=stride, mode="bilinear"))
    torch.nn.init.normal_(layer.weight)
    padded = F.pad(scores, (1, 1, 1, 1), mode="replicate")
    plain = F.conv_transpose2d(
        padded, layer.weight, stride=stride, padding=3 * stride // 2, groups=layer.groups
    )
    torch.testing.assert_close(layer(scores), plain)
    step = stride // 2
    torch.testing.assert_close(layer(scores, step, (step - 1, 0)), plain[..., step - 1 :: step, ::step])


def trained_to_amplify(layer):
    """As in a user's own loop, which knows nothing of a bound."""
    optimizer = torch.optim.Adam(layer.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        (layer(torch.rand(2, 4, 6, 6)) - 50).square().mean().backward()
        optimizer.step()
    return layer.eval()


@pytest.mark.parametrize(("neighborhood", "shared"), [(4, True), (8, True), (8, False)])
def test_a_dag_rnn_stays_bounded_in_any_training_loop_and_once_it_is_stored(neighborhood, shared):
    torch.manual_seed(0)
    layer, features = trained_to_amplify(DagRnn(4, 8, 3, neighborhood, shared)), torch.rand(1, 4, 160, 160)
    loaded = DagRnn(4, 8, 3, neighborhood, shared)
    loaded.load_state_dict(layer.state_dict())
    with torch.no_grad():
        scores = layer(features)
        assert scores.abs().max() < 1e4
        torch.testing.assert_close(loaded(features), scores, rtol=1e-3, atol=1e-2)
    assert trained_to_amplify(loaded)(features).abs().max() < 1e4


def test_a_dag_rnn_stays_bounded_after_it_was_stored_in_16_bits():
    torch.manual_seed(0)
    stored, loaded = trained_to_amplify(DagRnn(4, 8, 3)).state_dict(), DagRnn(4, 8, 3)
    loaded.load_state_dict({name: tensor.bfloat16() for name, tensor in stored.items()})
    assert trained_to_amplify(loaded)(torch.rand(1, 4, 80, 80)).abs().max() < 1e4


def test_an_average_of_weights_can_be_written_into_a_dag_rnns_state():
    torch.manual_seed(0)
    layer, average, features = trained_to_amplify(DagRnn(4, 8, 3)), DagRnn(4, 8, 3), torch.rand(1, 4, 9, 9)
    for _ in range(2):
        for target, source in zip(average.state_dict().values(), layer.state_dict().values(), strict=True):
            target.copy_(source)
        torch.testing.assert_close(average(features), layer(features), rtol=1e-3, atol=1e-2)
        trained_to_amplify(layer)


def test_weights_that_were_trained_free_keep_their_scores():
    torch.manual_seed(0)
    free, loaded = trained_to_amplify(DagRnn(4, 8, 3, bounded=False)), DagRnn(4, 8, 3)
    loaded.load_state_dict(free.state_dict())
    features = torch.rand(1, 4, 40, 40)
    assert free(features).abs().max() > 1e4
    assert torch.equal(loaded(features), free(features))


def test_an_unknown_backbone_suggests_the_nearest():
    with pytest.raises(InputError, match="did you mean 'resnet18'"):
        build("resnett18")


@pytest.mark.parametrize(
    ("settings", "sees"),
    [
        ({}, False),
        ({"crf": "gaussian"}, True),
        ({"upsampling": "skips", "finest": 2, "detail_backbone": "light"}, True),
    ],
)
def test_a_network_knows_whether_it_needs_the_pixels_beside_stored_features(settings, sees):
    torch.manual_seed(0)
    network = LabelingNetwork(ModelConfig(backbone="tiny", context="enn", **settings), 3).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    images = 255 * torch.rand(1, 3, 32, 32)
    frozen = network.backbone.frozen_maps(network.padded(images), None)
    differs = not torch.equal(network(images, frozen=frozen), network(0 * images, frozen=frozen))
    assert network.sees_pixels == differs == sees
