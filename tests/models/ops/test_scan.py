from graphlib import CycleError
from itertools import product

import pytest
import torch

from scenelab.models import dag_rnn, dag_scan
from scenelab.models.ops.scan import PREDECESSORS, REVERSED
from scenelab.models.ops.scan.reference import reference_scan
from scenelab.models.ops.scan.wavefront import wavefront_scan

SHAPES = [(1, 1, 1, 3), (1, 1, 9, 5), (2, 7, 1, 1), (2, 5, 8, 16), (1, 11, 6, 33), (1, 6, 7, 130)]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def arguments(batch, height, width, size):
    generator = torch.Generator().manual_seed(height * width + size)
    drive, upstream = torch.randn(2, batch, 4, height, width, size, generator=generator)
    return drive, torch.randn(4, size, size, generator=generator) * 0.2 / size**0.5, upstream


def results(scan, drive, weight, upstream, neighborhood):
    drive, weight = drive.detach().requires_grad_(), weight.detach().requires_grad_()
    hidden = scan(drive, weight, neighborhood)
    gradients = torch.autograd.grad(hidden, (drive, weight), upstream.to(hidden))
    return [tensor.double().cpu() for tensor in (hidden, *gradients)]


def on_gpu(drive, weight, neighborhood):
    return dag_scan(drive.cuda(), weight.cuda(), neighborhood)


@pytest.mark.parametrize("scan", [dag_scan, wavefront_scan, pytest.param(on_gpu, marks=needs_gpu)])
@pytest.mark.parametrize("neighborhood", [4, 8])
@pytest.mark.parametrize("shape", SHAPES)
def test_outputs_and_gradients_match_the_reference(scan, neighborhood, shape):
    given = arguments(*shape)
    expected = results(reference_scan, *(tensor.double() for tensor in given), neighborhood)
    torch.testing.assert_close(results(scan, *given, neighborhood), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
def test_directions_that_lie_side_by_side_stay_so(shape):
    drive, weight, upstream = arguments(*shape)
    interleaved = drive.permute(0, 2, 3, 1, 4).contiguous().permute(0, 3, 1, 2, 4)
    assert dag_scan(interleaved, weight).permute(0, 2, 3, 1, 4).is_contiguous()
    torch.testing.assert_close(
        *(results(dag_scan, maps, weight, upstream, 8) for maps in (interleaved, drive))
    )


def test_input_need_not_be_contiguous():
    drive, weight, upstream = arguments(2, 6, 10, 8)
    given = drive.transpose(2, 3)[:, :, ::2], weight.mT, upstream.transpose(2, 3)[:, :, ::2]
    assert not any(tensor.is_contiguous() for tensor in given)
    torch.testing.assert_close(
        results(dag_scan, *given, 8), results(reference_scan, *given, 8), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("neighborhood", "southeast"), [(4, [[1, 2, 3], [2, 5, 9]]), (8, [[1, 2, 3], [2, 6, 12]])]
)
def test_directions_by_hand(neighborhood, southeast):
    hidden = dag_scan(torch.ones(1, 4, 2, 3, 1), torch.ones(4, 1, 1), neighborhood)[0, ..., 0]
    first = torch.tensor(southeast).float()
    assert torch.equal(hidden, torch.stack([first, first.flip(1), first.flip(0, 1), first.flip(0)]))


def test_the_state_is_float32_under_mixed_precision():
    drive, weight, _ = arguments(1, 4, 4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = dag_scan(drive.bfloat16(), weight)
    assert torch.equal(hidden, dag_scan(drive.bfloat16().float(), weight))


def test_the_reference_takes_any_dag():
    hidden = dag_rnn(
        torch.tensor([[1.0], [2.0], [-9.0], [3.0]]), torch.tensor([[0.5]]), [[1, 2, 3], [3], [], []]
    )
    assert hidden.flatten().tolist() == [4.25, 3.5, 0, 3]
    with pytest.raises(CycleError):
        dag_rnn(torch.ones(2, 1), torch.ones(1, 1), [[1], [0]])


@pytest.mark.parametrize(
    ("drive", "weight", "neighborhood", "named"),
    [
        ((1, 3, 2, 2, 5), (4, 5, 5), 8, "drive"),
        ((1, 4, 2, 2, 5), (4, 4, 4), 8, "weight"),
        ((1, 4, 2, 2, 5), (4, 5, 5), 6, "neighborhood"),
    ],
)
def test_wrong_arguments_are_named(drive, weight, neighborhood, named):
    with pytest.raises(ValueError, match=f"^{named}"):
        dag_scan(torch.ones(drive), torch.ones(weight), neighborhood)


@pytest.mark.parametrize("neighborhood", [4, 8])
def test_a_matrix_for_each_predecessor_matches_the_cell_by_cell_sum(neighborhood):
    torch.manual_seed(0)
    arcs, size = [(0, 1), (1, 0), (1, 1)][: PREDECESSORS[neighborhood]], 3
    drive = torch.randn(2, 4, 4, 5, size, dtype=torch.float64, requires_grad=True)
    weight = (0.3 * torch.randn(4, size, len(arcs) * size, dtype=torch.float64)).requires_grad_()
    cells = {}
    for d, (up, leftwards) in enumerate(REVERSED):
        for y, x in product(range(4)[:: -1 if up else 1], range(5)[:: -1 if leftwards else 1]):
            before = [
                cells.get((d, y + (dy if up else -dy), x + (dx if leftwards else -dx))) for dy, dx in arcs
            ]
            terms = [h @ w.T for h, w in zip(before, weight[d].split(size, 1), strict=True) if h is not None]
            cells[d, y, x] = sum(terms, drive[:, d, y, x]).relu()
    expected = torch.stack([cells[key] for key in sorted(cells)], dim=1).view(drive.shape)
    found = dag_scan(drive, weight, neighborhood)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(hidden.square().sum(), (drive, weight)) for hidden in (found, expected)]
    torch.testing.assert_close(*gradients)
