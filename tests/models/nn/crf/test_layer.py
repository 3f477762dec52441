import subprocess
import sys
from itertools import pairwise, product

import pytest
import torch
import torch.nn.functional as F

from scenelab.models import Crf
from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.energy import BilateralTerm, SpatialTerm
from scenelab.models.nn.crf.layer import descend
from scenelab.models.nn.crf.window import expand

FORMS = ["gaussian", "discrete", "continuous"]
SHAPES = [{}, {"grid": 1, "dilation": 2, "window": 9}, {"rank": 2, "grid": 3, "window": 11}, {"cell": 3}]


def shaken(form, **settings):
    """A CRF whose terms are far from zero."""
    torch.manual_seed(0)
    crf = Crf(4, form, PotentialsConfig(**settings)).double()
    with torch.no_grad():
        for parameter in crf.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return crf


def inputs(height=11, width=14):
    torch.manual_seed(1)
    return 2 * torch.randn(2, 4, height, width).double(), 100 + 40 * torch.rand(2, 3, height, width).double()


@pytest.mark.parametrize("settings", SHAPES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("resolution", [1, 1.6])
def test_the_written_gradient_is_autograds(form, settings, resolution):
    logits, image = inputs()
    energy, q = shaken(form, **settings).energy(logits, image, resolution), logits.softmax(1).requires_grad_()
    assert all(term(q).abs().max() > 1e-3 for term in energy.terms)
    torch.testing.assert_close(energy.gradient(q), torch.autograd.grad(energy(q).sum(), q)[0])


@pytest.mark.parametrize("form", FORMS)
def test_the_energy_is_the_sum_over_pairs_of_pixels(form):
    crf, (logits, _) = shaken(form, grid=1, rank=3, bilateral_dilation=1), inputs(4, 5)
    # Two colours whose difference is a node of the lattice, where interpolation is exact.
    step = torch.tensor([0.25, -0.5, 0.0]).double()
    shade = torch.randint(2, (4, 5))
    image = (100 + expand(step)[:, None, None] * shade).expand(2, -1, -1, -1)
    q = logits.softmax(1)[0]
    kernels = SpatialTerm.sample(crf.potentials, crf.config).kernels.dense()
    total = (-crf.unary_weight() * q.log() * q).sum()
    for (y, x), (v, u) in product(product(range(4), range(5)), repeat=2):
        if abs(u - x) <= 3:
            cost = kernels[:, :, v - y + 3, u - x + 3]
            if (y, x) != (v, u):
                point = torch.cat([torch.tensor([v - y, u - x]) / 3.5, step * (shade[v, u] - shade[y, x])])
                cost = cost + crf.potentials.affinity(point) / 49 * crf.potentials.compatibility()
            total = total + q[:, y, x] @ cost @ q[:, v, u] / 2
    torch.testing.assert_close(crf.energy(logits, image)(logits.softmax(1))[0], total)


@pytest.mark.parametrize("form", FORMS)
def test_small_steps_never_raise_the_energy(form):
    logits, image = inputs()
    energy, states = shaken(form).energy(logits, image), [logits.softmax(1)]
    for _ in range(20):
        states.append(descend(energy, states[-1], 0.02))
    assert all((energy(after) < energy(before)).all() for before, after in pairwise(states))


@pytest.mark.parametrize("cell", [1, 4])
@pytest.mark.parametrize("form", FORMS)
def test_a_new_crf_changes_nothing(form, cell):
    logits, image = inputs()
    crf = Crf(4, form, PotentialsConfig(cell=cell, noise=1)).eval()
    torch.testing.assert_close(crf(logits, image), logits.log_softmax(1).float())
    assert (crf.train()(logits, image) - logits.log_softmax(1)).abs().mean() > 0.1  # by its noise
    crf.contacts.zero_()
    crf(torch.eye(4)[0, :, None, None].expand_as(logits) / 10, image)
    assert crf.contacts.nonzero().tolist() == [[0, 0]]


@pytest.mark.parametrize(("cell", "is_reached"), [(1, False), (4, True)])
def test_on_cells_a_label_travels_far_along_its_own_colour_alone(cell, is_reached):
    crf = Crf(2, "gaussian", PotentialsConfig(cell=cell, steps=1)).eval()
    crf.potentials.potts.data += 1
    logits, image = torch.zeros(1, 2, 16, 64), torch.zeros(1, 3, 16, 64)
    logits[:, 1, :, :8], image[:, :, 8:] = 5, 255
    logits[:, 1, 8:] = 0
    lead = crf(logits, image)[0, 1].exp() - 0.5
    assert (lead[2, 28] > 0.1) == is_reached
    assert lead[12, 28].abs() < 1e-4


@pytest.mark.parametrize("settings", SHAPES)
@pytest.mark.parametrize("form", FORMS)
def test_a_truth_that_is_projected_to_zero_has_a_finite_loss_and_trains(form, settings):
    crf, (logits, image) = shaken(form, **settings).float(), inputs()
    logits = (30 * logits).float().requires_grad_()
    truth = logits.argmin(1)
    assert not descend(crf.energy(logits, image), logits.softmax(1), 0.1).gather(1, truth[:, None]).any()
    with torch.autocast("cpu", torch.bfloat16):
        result = crf(logits, image.to(torch.uint8))
    torch.testing.assert_close(result.exp().sum(1), torch.ones(2, 11, 14))
    F.nll_loss(result, truth).backward()
    assert all(tensor.grad.isfinite().all() and tensor.grad.any() for tensor in (logits, *crf.parameters()))


@pytest.mark.parametrize("size", [(1, 1), (1, 8), (3, 2)])
@pytest.mark.parametrize("settings", SHAPES)
def test_images_smaller_than_the_window(size, settings):
    result = shaken("discrete", **settings)(*inputs(*size))
    torch.testing.assert_close(result.exp().sum(1), torch.ones(2, *size).double())


@pytest.mark.parametrize("term", [SpatialTerm, BilateralTerm])
def test_a_continuous_potential_serves_twice_the_resolution(term):
    crf, (logits, _) = shaken("continuous", grid=1, bilateral_dilation=1), inputs(6, 6)

    def field(size, resolution):
        q = F.interpolate(logits, size, mode="bicubic").softmax(1)
        image = [torch.zeros(2, 3, size, size)] if term is BilateralTerm else []
        return F.adaptive_avg_pool2d(term.sample(crf.potentials, crf.config, *image, resolution)(q), 24)

    trained = field(24, 1)
    resampled, as_it_is = ((field(48, resolution) - trained).norm() / trained.norm() for resolution in (2, 1))
    assert resampled < 0.1  # the bilateral term has no centre tap, and that gap shrinks as pixels do
    assert resampled < as_it_is / 3


def test_mismatched_input_is_explained():
    logits, image = inputs()
    with pytest.raises(ValueError, match=r"image must be \[2, 3, 11, 14\]"):
        Crf(4)(logits, image[:, :, 1:])
    with pytest.raises(ValueError, match=r"logits must be \[B, 3, H, W\]"):
        Crf(3)(logits, image)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
@pytest.mark.slow
def test_170_classes_train_in_under_4_gb(pytestconfig):
    script = pytestconfig.rootpath / "benchmarks/crf_memory.py"
    printed = subprocess.check_output([sys.executable, script, "continuous", "rank=16", "grid=4"], text=True)
    assert 0 < float(printed.removesuffix(" GB\n")) < 4
