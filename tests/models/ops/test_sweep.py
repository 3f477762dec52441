import pytest
import torch

from scenelab.models import gated_sweep
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.ops.sweep.reference import reference_sweep


def inputs(*shape):
    torch.manual_seed(0)
    return torch.randn(shape, dtype=torch.float64), (
        2 * torch.randn(*shape[:3], 4, 4, dtype=torch.float64)
    ).exp()


@pytest.mark.parametrize("shape", [(2, 4, 5, 11), (1, 1, 1, 1), (1, 1, 6, 8), (3, 5, 1, 17)])
def test_values_and_gradients_match_the_reference(shape):
    given = [part.requires_grad_() for part in inputs(*shape)]
    upstream = torch.randn_like(given[0])
    ours, plain = (
        (out := sweep(*given), *torch.autograd.grad(out, given, upstream))
        for sweep in (gated_sweep, reference_sweep)
    )
    torch.testing.assert_close(ours, plain, atol=1e-12, rtol=1e-10)


def test_every_state_is_an_average_at_any_size():
    maps, gates = (part.float() for part in inputs(1, 300, 400, 2))
    maps[..., 1] = 3
    swept = gated_sweep(maps, gates)
    assert swept[..., 0].abs().max() <= maps[..., 0].abs().max()
    torch.testing.assert_close(swept[..., 1], maps[..., 1], atol=1e-4, rtol=0)


def test_a_label_runs_along_a_pole_and_not_across_its_edge():
    maps, gates = torch.zeros(1, 30, 5, 1), torch.full((1, 30, 5, 4, 4), 1e-6)
    maps[0, 0, 2], gates[..., 0], gates[0, :, 2, :, 2] = 1, 1, 1e6
    swept = gated_sweep(maps, gates)[0, ..., 0]
    assert swept[:, 2].min() > 0.49
    assert swept[:, [0, 1, 3, 4]].max() < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_network_learns_its_gates_at_any_size(dtype):
    config = ModelConfig(backbone="tiny", upsampling="skips", detail_backbone="plain", finest=2, sweeps=True)
    network = LabelingNetwork(config, 3)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        network(255 * torch.rand(2, 3, 37, 21)).float().square().mean().backward()
    assert [bool(layer.gates.weight.grad.any()) for layer in network.skips.sweeps] == [True] * len(
        network.skips.strides
    )


def test_gates_of_another_size_are_refused():
    with pytest.raises(ValueError, match=r"must be \[B, H, W, 4, 4\]"):
        gated_sweep(torch.zeros(1, 3, 3, 2), torch.ones(1, 3, 2, 4, 4))
