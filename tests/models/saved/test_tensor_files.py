import pytest
import torch
from safetensors import SafetensorError
from torch import nn

from scenelab.models.saved.tensor_files import BlankWeights, load_weights, save_tensors


def test_blank_weights_draw_nothing_but_what_no_file_will_replace():
    before = torch.get_rng_state()
    with BlankWeights():
        layers = nn.Sequential(nn.Linear(3, 4), nn.Conv2d(4, 2, 3), nn.Embedding(5, 2))
        assert torch.equal(torch.get_rng_state(), before)
        no_parameter = torch.empty(8).uniform_(1, 2)
    assert not any(weights.any() for weights in layers.parameters())
    assert no_parameter.min() >= 1


def test_loaded_weights_are_checked_and_outlive_a_change_of_their_file(tmp_path):
    saved, loaded, path = nn.Linear(3, 4), nn.Linear(3, 4), tmp_path / "weights.safetensors"
    save_tensors(saved.state_dict(), path)
    load_weights(loaded, path)
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert torch.equal(loaded.weight, saved.weight)
    with pytest.raises(SafetensorError, match="checksum"):
        load_weights(loaded, path)
