"""Builds what each launcher would launch, for the compute capabilities given, and prints those that fit."""

import sys
from unittest.mock import patch

import torch
import triton
from kernel_cases import crf_cases, scan_cases, sweep_cases
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SHARED_BYTES = 99 << 10  # the least that a program may have on Ampere and later


def launches(case):
    found = []
    with patch.object(
        triton.JITFunction,
        "run",
        lambda kernel, *args, grid, warmup, **options: found.append((kernel, args, options)),
    ):
        case.launcher(*case.arguments)
    return found


def kind(value):
    if isinstance(value, torch.Tensor):
        return "*fp32" if value.is_floating_point() else "*i32"
    return "fp32" if isinstance(value, float) else "i32"


def build(kernel, arguments, options, capability):
    given = dict(zip(kernel.params, arguments, strict=True))
    constants = {parameter.name: value for parameter, value in given.items() if parameter.is_constexpr}
    signature = {p.name: "constexpr" if p.is_constexpr else kind(value) for p, value in given.items()}
    return triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), options)


if __name__ == "__main__":
    for case in [
        *scan_cases(1, 45, 60, 64, corner=True, interleaved=True),
        *crf_cases(1, 11, 8, 8),
        *sweep_cases(1, 64, 64, 11),
    ]:
        launch, *others = launches(case)
        assert len(others) == (case.name == "sweep_backward")  # whatever the number of diagonals
        for capability in map(int, sys.argv[1:]):
            built = build(*launch, capability)
            assert built.asm["cubin"]
            assert built.metadata.shared <= SHARED_BYTES
            assert "ld.global.nc" not in built.asm["ptx"]  # the scan reads what it has just written
            print(f"{case.name} sm_{capability}")
