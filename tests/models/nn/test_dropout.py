import pytest
import torch

from scenelab.models.nn.dropout import ByteDropout


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_it_drops_its_share_at_every_byte_of_a_word_and_keeps_the_mean(share):
    torch.manual_seed(0)
    result = ByteDropout(share)(torch.ones(50_001, 8))
    assert (result == 0).float().mean(0).tolist() == pytest.approx([share] * 8, abs=0.012)
    assert result.mean().item() == pytest.approx(1, abs=0.02)


def test_it_takes_any_number_of_values_and_changes_none_in_evaluation():
    values = torch.randn(3, 7)
    assert ByteDropout(0.5)(values).shape == values.shape
    assert torch.equal(ByteDropout(0.5).eval()(values), values)
