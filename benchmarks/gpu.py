"""The table of `make bench-gpu`: the Triton scan against the PyTorch wavefront, and a training step."""

import warnings
from collections.abc import Callable, Iterator

import scan
import step
import torch
from timing import Row, at_least, at_most, milliseconds, print_table

from scenelab.models import dag_scan
from scenelab.models.ops.scan.wavefront import wavefront_scan

BATCH = 16
CALLS = 10  # between two waits for the GPU
REPEATS = 15


def times(functions: list[Callable[[], object]]) -> list[float]:
    def finished(function: Callable[[], object]) -> None:
        for _ in range(CALLS):
            function()
        torch.cuda.synchronize()

    return [time / CALLS for time in milliseconds([lambda f=f: finished(f) for f in functions], REPEATS)]


def captured(function: Callable[[], object]) -> Callable[[], None]:
    """As a CUDA graph, which costs the host one launch."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def rows() -> Iterator[Row]:
    for shape in scan.SHAPES:
        kernel, plain = scan.passes([dag_scan, wavefront_scan], shape, "cuda")
        ours, eager, graph = times([kernel, plain, captured(plain)])
        what = f"`dag_scan` at {' × '.join(map(str, shape))}"
        taken = f"{ours:.2f} ms"
        yield Row(what, taken, f"the wavefront, {eager:.2f} ms", *at_least(eager / ours, 20))
        yield Row(what, taken, f"in a CUDA graph, {graph:.2f} ms", *at_least(graph / ours, 3))
    models = [{"context": "dag8"}, {"context": "enn"}, {"crf": "discrete"}]
    dag, enn, crf = times([step.training_step("cuda", BATCH, **model) for model in models])
    yield Row(
        "a step of ResNet-18 + DAG(8)", f"{dag:.1f} ms", f"with ENN, {enn:.1f} ms", *at_most(dag / enn, 1.1)
    )
    yield Row("the same step with a CRF", f"{crf:.1f} ms", f"without, {dag:.1f} ms", f"{crf / dag:.2f}×")


if __name__ == "__main__":
    warnings.filterwarnings("error", "The GPU kernel")  # or the plain version would be timed in its place
    print(torch.cuda.get_device_name())
    print_table(rows())
