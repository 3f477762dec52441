import pytest
import torch

from scenelab.models.nn.crf import window

OFFSETS = torch.tensor([(0, 1), (0, 6), (1, -2), (2, 0), (3, 3), (6, -6)])
SIZES = [(1, 1), (1, 9), (9, 1), (5, 4), (13, 37)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_link_weights_match_the_plain_version(size, dtype):
    torch.manual_seed(0)
    lattice = torch.randn(len(OFFSETS), 9, 9, 9, dtype=dtype, requires_grad=True)
    image = (128 + 100 * torch.randn(2, 3, *size, dtype=dtype)).round()  # some are beyond 0–255
    ours, plain = (f(lattice, image, OFFSETS) for f in (window.link_weights, window.plain_link_weights))
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, lattice, upstream) for out in (ours, plain)))


@pytest.mark.parametrize("size", SIZES[1:])
def test_the_filter_and_its_gradients_match_the_plain_version(size):
    torch.manual_seed(0)
    q, weights = (torch.randn(2, n, *size, requires_grad=True) for n in (5, len(OFFSETS)))
    ours, plain = (f(q, weights, OFFSETS) for f in (window.filter_window, window.plain_filter))
    upstream = torch.randn_like(plain)
    expected = torch.autograd.grad(plain, (q, weights), upstream)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, (q, weights), upstream), expected)
    torch.testing.assert_close(window.plain_weight_gradient(q, upstream, OFFSETS), expected[1])


def test_the_colour_lattice_spans_every_difference():
    differences = torch.tensor([-255.0, -9, 0, 40, 255])
    assert window.compress(differences)[[0, 2, 4]].tolist() == pytest.approx([-1, 0, 1])
    torch.testing.assert_close(window.expand(window.compress(differences)), differences, atol=1e-3, rtol=0)
