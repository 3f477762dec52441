"""One worker that shares its statistics with nobody normalises as PyTorch does."""

from copy import deepcopy

import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from scenelab.pipeline.train.batch_norm import SharedBatchNorm


@pytest.mark.parametrize(
    ("layer", "shape", "dtype"),
    [
        (BatchNormAct2d(4), (3, 4, 5, 6), torch.float32),
        (nn.BatchNorm2d(4, momentum=None), (3, 4, 5, 6), torch.bfloat16),
        (nn.BatchNorm2d(4).eval(), (3, 4, 5, 6), torch.float32),
        (nn.BatchNorm1d(4, affine=False, track_running_stats=False), (7, 4), torch.float32),
    ],
)
def test_outputs_gradients_and_statistics_are_pytorchs(layer, shape, dtype):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer.to(device)
    maps = (5 + torch.randn(shape)).to(device, dtype).requires_grad_()
    upstream, twin = torch.randn_like(maps), deepcopy(layer)
    with SharedBatchNorm(is_stand_in=False):
        found = twin(maps)
    expected = layer(maps)
    tolerance = dict.fromkeys(["atol", "rtol"], 1e-4 if dtype == torch.float32 else 2e-2)
    torch.testing.assert_close(found, expected, **tolerance)
    torch.testing.assert_close(twin.state_dict(), layer.state_dict())
    torch.testing.assert_close(
        torch.autograd.grad(found, [maps, *twin.parameters()], upstream),
        torch.autograd.grad(expected, [maps, *layer.parameters()], upstream),
        **tolerance,
    )
