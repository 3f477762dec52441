"""Needs a GPU, and neither Ray nor MLflow."""

import numpy as np
import pytest
import torch
from kernel_cases import assert_matches, large_cases, small_cases
from untrained import SMALL_VIT, make_model, make_photo

from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
    pytest.mark.filterwarnings("error:The GPU kernel"),
]


@pytest.mark.parametrize("cases", [small_cases, large_cases])
def test_every_kernel_matches_its_plain_version_and_repeats_exactly(cases):
    for case in cases():
        arguments = case.on("cuda")
        assert_matches(first := case.launcher(*arguments), case.expected())
        for _ in range(20):
            torch.testing.assert_close(case.operator(*arguments), first, atol=0, rtol=0)


def test_a_compiled_network_with_a_crf_gives_the_cpus_scores():
    torch.manual_seed(0)
    network = LabelingNetwork(ModelConfig(backbone="tiny", crf="discrete"), 5).eval()
    for parameter in network.crf.parameters():
        torch.nn.init.normal_(parameter, std=0.01)
    images = 255 * torch.rand(2, 3, 64, 96)
    expected = network(images)
    found = torch.compile(network.cuda(), fullgraph=True)(images.cuda())
    torch.testing.assert_close(found.cpu(), expected, atol=2e-2, rtol=0)  # cuDNN rounds to TF32


def test_a_transformer_in_16_bits_gives_nearly_the_cpus_labels():
    model = make_model(**SMALL_VIT, upsampling="guided", detail_backbone="plain", sweeps=True)
    photo = make_photo(96, 128)
    expected = model.predict(photo)
    model.network.cuda()
    assert np.mean(model.predict(photo) == expected) > 0.98
