import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from scenelab.models import project_simplex
from scenelab.models.nn.crf.simplex import project_by_sorting


def by_root_finding(x):
    """The multiplier of the constraint Σq = 1, found by a general solver."""
    shift = brentq(lambda t: np.maximum(x - t, 0).sum() - 1, x.max() - 2, x.max(), xtol=1e-14)
    return np.maximum(x - shift, 0)


@pytest.mark.parametrize("project", [project_simplex, project_by_sorting])
@pytest.mark.parametrize("classes", [1, 2, 11, 170])
@pytest.mark.parametrize("size", [1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3])
def test_it_matches_an_independent_solver(project, classes, size):
    torch.manual_seed(classes)
    x = size * torch.randn(20, classes)
    x[10:] = size + torch.randn(10, classes) / 4  # many large entries within reach of each other
    expected = torch.tensor(np.stack([by_root_finding(row) for row in x.double().numpy()]))
    torch.testing.assert_close(project(x, 1).double(), expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(project(x.double(), 1), expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_any_dimension_and_layout_has_the_references_gradient(dim):
    torch.manual_seed(0)
    x = torch.randn(300, 5, 3, dtype=torch.float64).permute(2, 1, 0).requires_grad_()
    upstream = torch.randn_like(x)
    ours, plain = project_simplex(x, dim), project_by_sorting(x, dim)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        torch.autograd.grad(ours, x, upstream), torch.autograd.grad(plain, x, upstream)
    )


def test_ties_and_masked_classes():
    x = torch.tensor([[3.0, 3.0, 3.0, 3.0], [-torch.inf, 0.5, 0.5, -torch.inf]])
    assert project_simplex(x, 1).tolist() == [[0.25] * 4, [0, 0.5, 0.5, 0]]


def test_nan_is_passed_on():
    assert project_simplex(torch.tensor([[torch.nan, 1.0], [torch.nan, torch.nan]]), 1).isnan().any(1).all()


def test_the_leak_changes_only_the_gradient():
    x = torch.tensor([1.5, 0.0], requires_grad=True)
    exact, leaky = project_simplex(x, 0), project_simplex(x, 0, leak=0.5)
    assert exact.tolist() == leaky.tolist() == [1, 0]
    assert torch.autograd.grad(exact[1], x)[0].tolist() == [0, 0]
    assert torch.autograd.grad(leaky[1], x)[0].tolist() == pytest.approx([-1 / 3, 1 / 3])


def test_an_entry_that_is_far_from_staying_gets_no_leak():
    """Or a training would drive it down for ever, and the network's scores with it."""
    x = torch.tensor([1.0, -0.9, -1.1], requires_grad=True)
    (gradient,) = torch.autograd.grad(project_simplex(x, 0, leak=0.5) @ torch.tensor([0.0, 1, 5]), x)
    assert gradient.tolist() == pytest.approx([-1 / 3, 1 / 3, 0])
