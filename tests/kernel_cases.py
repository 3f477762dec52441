"""The operators' cases at the sizes that the tests use."""

import torch

from scenelab.models.ops.kernel_cases import crf_cases, scan_cases, sweep_cases


def assert_matches(found, expected):
    for ours, plain in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True):
        torch.testing.assert_close(ours.double().cpu(), plain, atol=2e-5 * plain.abs().max().item(), rtol=0)


def small_cases():
    torch.manual_seed(0)
    return [
        *scan_cases(2, 3, 5, 7, corner=True, interleaved=True),
        *scan_cases(1, 4, 1, 70, corner=False, interleaved=False),
        *crf_cases(2, 18, 9, 31),
        *crf_cases(1, 2, 1, 5),
        *sweep_cases(2, 3, 5, 19),
        *sweep_cases(1, 4, 1, 2),
    ]


def large_cases():
    """Several tiles in every dimension, and enough warps for a race to show."""
    torch.manual_seed(0)
    return [
        *scan_cases(2, 90, 120, 64, corner=True, interleaved=True),
        *scan_cases(4, 32, 32, 130, corner=False, interleaved=False),
        *crf_cases(2, 11, 360, 480),
        *crf_cases(1, 170, 70, 90),
        *sweep_cases(2, 150, 170, 19),
    ]
