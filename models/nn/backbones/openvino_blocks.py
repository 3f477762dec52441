"""Runs DINOv2's blocks on OpenVINO, which on a CPU is two to four times as fast as PyTorch.

PyTorch stays the reference, and runs whatever needs a gradient or a GPU. The graph is written out here, as
tracing the blocks would take longer than labelling a photo.
"""

import sys
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scenelab.models.nn.backbones.dinov2_layers import HEAD_CHANNELS

FEWEST_TOKENS = 256  # PyTorch is done with fewer before a graph is compiled
KEPT_KERNELS = 64  # each size of photo has its own, and by default they would add up to gigabytes

_COMPILING = threading.Lock()


def suits_openvino(tokens: Tensor) -> bool:
    is_inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    return (
        is_inference and tokens.is_cpu and tokens.dtype != torch.float64 and tokens.shape[1] >= FEWEST_TOKENS
    )


def run_blocks(blocks: nn.Sequential, tokens: Tensor, taps: Sequence[int]) -> list[Tensor]:
    """Returns the tokens [B, N, C] after each number of blocks in `taps`. It follows PyTorch's autocast."""
    is_mixed = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    precision = "bf16" if is_mixed else "f32"
    threads = torch.get_num_threads()
    idle = _idle_requests(_fingerprint(blocks), tuple(taps), precision, threads)
    try:
        request = idle.pop()
    except IndexError:
        request = _compile(blocks, taps, precision, threads)
    outputs = request.infer([tokens.float().contiguous().numpy()]).to_tuple()
    idle.append(request)
    return [torch.from_numpy(output) for output in outputs]


@lru_cache(2)
def _idle_requests(*key: object) -> list[Any]:
    """Returns the compiled graphs that no thread is using. Copies of a network share them."""
    return []


def _fingerprint(blocks: nn.Sequential) -> bytes:
    """Changes with the weights, as when they are fine-tuned between two validations."""
    return torch.stack([weights.sum().float() for weights in blocks.parameters()]).numpy().tobytes()


def _compile(blocks: Any, taps: Sequence[int], precision: str, threads: int) -> Any:
    with _COMPILING:
        openvino = _import_openvino()
        ops = openvino.opset13
        tokens = given = ops.parameter([-1, -1, blocks[0].norm1.weight.numel()], np.float32)
        outputs = []
        for number, block in enumerate(blocks[: max(taps)], 1):
            tokens = _block(ops, block, tokens)
            if number in taps:
                outputs.append(tokens)
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": KEPT_KERNELS,
        }
        compiled = openvino.Core().compile_model(openvino.Model(outputs, [given]), "CPU", settings)
        return compiled.create_infer_request()


def _import_openvino() -> Any:
    """Imports it without its telemetry package, through which it would send a usage report."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _block(ops: Any, block: Any, tokens: Any) -> Any:
    """The graph of `dinov2_layers.Block`."""

    def constant(weights: Tensor) -> Any:
        return ops.constant(weights.detach().float().numpy())

    def linear(layer: nn.Linear, x: Any) -> Any:
        return ops.matmul(x, constant(layer.weight), False, True) + constant(layer.bias)

    def norm(layer: nn.LayerNorm, x: Any) -> Any:
        return ops.mvn(x, [-1], True, layer.eps, "inside_sqrt") * constant(layer.weight) + constant(
            layer.bias
        )

    attention, mlp = block.attn, block.mlp
    joined = linear(attention.qkv, norm(block.norm1, tokens))
    by_head = ops.reshape(joined, [0, 0, 3 * attention.num_heads, HEAD_CHANNELS], True)
    query, key, value = ops.split(ops.transpose(by_head, [0, 2, 1, 3]), 1, 3).outputs()
    attended = ops.transpose(ops.scaled_dot_product_attention(query, key, value), [0, 2, 1, 3])
    attended = ops.reshape(attended, [0, 0, attention.proj.in_features], True)
    tokens = tokens + linear(attention.proj, attended) * constant(block.ls1.gamma)
    hidden = ops.gelu(linear(mlp.fc1, norm(block.norm2, tokens)), "erf")
    return tokens + linear(mlp.fc2, hidden) * constant(block.ls2.gamma)
