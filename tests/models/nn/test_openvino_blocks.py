import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from scenelab.models.nn.backbones import openvino_blocks
from scenelab.models.nn.backbones.dinov2 import dinov2
from scenelab.models.nn.backbones.openvino_blocks import run_blocks
from scenelab.models.nn.config import ModelConfig


@pytest.fixture(scope="module")
def backbone():
    return dinov2(ModelConfig(backbone="dinov2-small")).eval()


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_a_photo_gets_the_features_that_pytorch_gives(backbone):
    image = torch.randn(1, 3, 16 * 15, 16 * 18)
    openvino_blocks._idle_requests.cache_clear()
    found = backbone(image)
    assert openvino_blocks._idle_requests.cache_info().currsize == 1
    with torch.enable_grad():
        expected = backbone(image)
    assert expected.requires_grad
    assert error(found, expected.detach()) < 1e-4


def test_threads_and_batches_of_any_size_get_their_own_results(backbone):
    blocks, inputs = backbone.encoder.blocks[:2], [torch.randn(1 + n % 2, 20 + n, 384) for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(torch.no_grad()(lambda tokens: run_blocks(blocks, tokens, [1, 2])), inputs))
    for tokens, (first, second) in zip(inputs, found, strict=True):
        assert max(error(first, blocks[0](tokens)), error(second, blocks(tokens))) < 1e-5


def test_it_follows_weights_that_change(backbone):
    blocks, tokens = dinov2(ModelConfig(backbone="dinov2-small")).encoder.blocks[:1], torch.randn(1, 9, 384)
    (before,) = run_blocks(blocks, tokens, [1])
    blocks[0].mlp.fc2.weight.data[5, 7:99] += 1
    assert error(before, blocks(tokens)) > 1e-4
    assert error(*run_blocks(blocks, tokens, [1]), blocks(tokens)) < 1e-5


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_bf16"), reason="no bfloat16 instructions")
def test_it_follows_autocast(backbone):
    blocks, tokens = backbone.encoder.blocks[:2], torch.randn(1, 30, 384)
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = run_blocks(blocks, tokens, [2])
    assert 1e-4 < error(found, blocks(tokens)) < 2e-2


def test_its_usage_reports_are_never_loaded(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('loaded')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])

    def printed(code):
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    assert "loaded" in printed("import openvino").stderr
    assert printed(f"import {openvino_blocks.__name__} as m; m._import_openvino()").returncode == 0
