import pytest
import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch._subclasses import FakeTensorMode
from untrained import SMALL_VIT, make_model, make_photo

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.nn.backbones import build_backbone
from scenelab.models.nn.backbones.dinov2 import SIZES
from scenelab.models.nn.backbones.dinov2_layers import Encoder
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork


@pytest.mark.parametrize(
    "settings",
    [
        SMALL_VIT | {"finest": 2},
        {"backbone": "resnet10t", "coarse_scores": True},
        {"backbone": "tiny", "finest": 2},
    ],
)
def test_skips_train_at_any_size_and_load_without_a_download(settings, tmp_path):
    model = make_model(**settings, upsampling="skips", detail_backbone="resnet10t")
    model.save(tmp_path / "model")
    photo = make_photo(37, 70)
    assert (Model.load(tmp_path / "model").predict(photo) == model.predict(photo)).all()
    for size in [(1, 1), (37, 70)]:
        scores = model.network.train()(255 * torch.rand(1, 3, *size))
        assert scores.shape == (1, 3, *size)
    scores.square().mean().backward()
    assert all(parameter.grad.any() for parameter in model.network.skips.parameters())
    assert model.network.context.recurrent.grad.any()


@pytest.mark.parametrize(
    "size", ["small", *(pytest.param(s, marks=pytest.mark.slow) for s in ("base", "large"))]
)
def test_dinov2_is_timms_network_with_the_same_random_weights(size):
    """Stored models have its names, the keys of stored features its order, and seeded runs its draws."""
    torch.manual_seed(0)
    ours = Encoder(*SIZES[size])
    torch.manual_seed(0)
    theirs = timm.create_model(f"vit_{size}_patch14_dinov2")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert ours.pretrained_cfg.items() <= theirs.pretrained_cfg.items()
    for block in (*ours.blocks, *theirs.blocks):
        block.ls1.gamma.data += 1
        block.ls2.gamma.data += 2
    tokens = torch.randn(2, 9, ours.embed_dim)
    assert torch.equal(ours.norm(ours.blocks(tokens)), theirs.norm(theirs.blocks(tokens)))


def test_dinov2_attends_as_its_published_tensors_say():
    attention = build_backbone(ModelConfig(backbone="dinov2-small")).encoder.blocks[5].attn
    published = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))

    def layer(name, x):
        return F.linear(x, *(published[f"encoder.layer.5.attention.{name}.{n}"] for n in ("weight", "bias")))

    tokens = torch.randn(1, 9, 384, generator=torch.Generator().manual_seed(0))
    parts = ("query", "key", "value")
    heads = [layer(f"attention.{name}", tokens).view(9, 6, 64).transpose(0, 1) for name in parts]
    expected = layer("output.dense", F.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1))
    torch.testing.assert_close(attention(tokens)[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("has_bfloat16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_labels_with_the_blocks_in_16_bits_and_the_head_in_32(has_bfloat16, dtype, monkeypatch):
    seen = []
    with FakeTensorMode():
        with torch.device("cuda"):
            transformer = build_backbone(ModelConfig(backbone="dinov2-small", pretrained=False)).eval()
            images = torch.zeros(1, 3, 32, 48)
        for layer in (transformer.encoder.blocks[-1].mlp.fc2, transformer.projections[-1]):
            layer.register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
        with torch.no_grad():
            transformer(images)
            transformer.pyramid_from(transformer.frozen_maps(images, 2))
            transformer.frozen_maps(images, None)  # its caller chooses the precision, which keys the store
    assert seen == [dtype, torch.float32, dtype, torch.float32, torch.float32]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet10t", "any_size": True}, "no plain vision transformer"),
        ({"backbone": "dinov2-small", "weights": __file__}, "not the weights of dinov2-small"),
        ({"backbone": "dinov2-smal"}, "did you mean 'dinov2-small'"),
        (SMALL_VIT | {"upsampling": "skips", "detail_backbone": "resnet19"}, r"model\.detail_backbone"),
    ],
)
def test_what_cannot_be_built_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        LabelingNetwork(ModelConfig(**settings, pretrained=False), 3)
