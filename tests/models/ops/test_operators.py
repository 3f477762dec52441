import pytest
import torch
from kernel_cases import assert_matches, small_cases

from scenelab.models.nn.config import ModelConfig, PotentialsConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.nn.singular_values import excess_by_products, excess_by_svd
from scenelab.models.ops.operators import Guarded

CASES = pytest.mark.parametrize("case", small_cases(), ids=lambda case: case.name)


def layouts(result):
    parts = result if isinstance(result, tuple) else (result,)
    return [[(n, step) for n, step in zip(x.shape, x.stride(), strict=True) if n > 1] for x in parts]


@CASES
def test_the_cpu_kernel_matches_the_plain_version(case):
    assert_matches(case.operator(*case.arguments), case.expected())


@CASES
def test_the_compiler_is_told_the_true_shapes_and_strides(case):
    told = layouts(case.operator(*case.on("meta")))
    assert told == layouts(case.operator(*case.arguments)) == layouts(case.expected())


def test_a_network_with_a_crf_compiles_as_one_graph_under_autocast():
    torch.manual_seed(0)
    potentials = PotentialsConfig(steps=1, bilateral_window=3)
    network = LabelingNetwork(
        ModelConfig(backbone="tiny", hidden=8, crf="discrete", potentials=potentials), 3
    )
    for parameter in network.crf.parameters():
        torch.nn.init.normal_(parameter, std=0.01)
    images, results = 255 * torch.rand(2, 3, 16, 24), []
    for run in (network, torch.compile(network, fullgraph=True, backend="aot_eager")):
        with torch.autocast("cpu", torch.bfloat16):
            scores = run(images)
        learned = network.context.recurrent, network.crf.potentials.bilateral.values
        results.append((scores, *torch.autograd.grad(scores[:, 0].mean(), learned)))
    assert all(part.any() for part in results[0])
    torch.testing.assert_close(*results)


def doubled(x):
    return 2 * x


def test_a_right_kernel_is_compared_only_once():
    compared = []
    guarded = Guarded("twice", doubled, lambda x: compared.append(x) or 2 * x)
    assert [guarded(torch.tensor(n)).item() for n in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert len(compared) == 1


def test_a_kernel_is_compared_again_at_a_size_with_other_tiles():
    guarded = Guarded("twice", lambda x: 2 * x + (x.shape[1] > 32), doubled)
    guarded(torch.ones(1, 32))
    with pytest.warns(UserWarning, match="twice differs"):
        assert (guarded(torch.ones(1, 33)) == 2).all()


def test_a_kernel_stays_where_only_its_plain_version_lacks_memory():
    def greedy(x):
        raise torch.OutOfMemoryError

    guarded = Guarded("twice", doubled, greedy)
    with pytest.warns(UserWarning, match="twice runs unchecked") as caught:
        assert [guarded(torch.tensor(n)).item() for n in (1.0, 2.0)] == [2, 4]
    assert len(caught) == 1


def test_a_wrong_kernel_is_not_trusted_for_a_result_of_zeros_and_then_gives_way():
    guarded = Guarded("twice", lambda x: 2.1 * x, doubled)
    guarded(torch.zeros(3))
    with pytest.warns(UserWarning, match="twice differs from its plain version") as caught:
        assert [guarded(torch.tensor(n)).item() for n in (1.0, 2.0)] == [2, 4]
    assert len(caught) == 1


def test_a_kernel_that_cannot_run_gives_way():
    guarded = Guarded("twice", lambda x: __import__("no_triton_here"), doubled)
    assert guarded(torch.tensor(1.0, dtype=torch.float64)) == 2
    with pytest.warns(UserWarning, match="does not run here.*no_triton_here"):
        assert guarded(torch.tensor(1.0)) == 2


@pytest.mark.parametrize("columns", [64, 192])
@pytest.mark.parametrize("noise", [0, 1e-4, 2e-3, 5e-2])
def test_products_find_the_same_excess_as_the_svd(columns, noise):
    torch.manual_seed(0)
    at_limit = torch.stack([scale * torch.eye(64, columns) for scale in (0, 0.3, 0.33, 0.4)])
    matrices = at_limit + noise * torch.randn(4, 64, columns)
    difference = excess_by_products(matrices, 0.33) - excess_by_svd(matrices, 0.33)
    assert torch.linalg.matrix_norm(difference, 2).max() < 3e-4
    left = torch.linalg.svdvals((matrices - excess_by_svd(matrices, 0.33)).double())
    torch.testing.assert_close(
        left, torch.linalg.svdvals(matrices.double()).clamp(max=0.33), atol=1e-5, rtol=0
    )
