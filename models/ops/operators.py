"""Registers a kernel as a `torch.library` operator, which PyTorch then dispatches by the tensors' device.

`torch.library.custom_op` would do the same, but imports the compiler, which takes seconds.
"""

import pkgutil
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from scenelab.models.ops.threads import kernel_turn, use_torch_threads
from scenelab.models.waiting import waiting

TOLERANCE = 1e-3  # of the largest entry

Kernel = Callable[..., Any]

LAUNCHERS: dict[str, str] = {}
"""The launcher of each operator's Triton kernel, as `module:function`."""
kernel_warnings: list[str] = []
"""This process's warnings so far. A worker hands them to its driver, as nobody reads a worker's log."""

_called: set[Kernel] = set()


def define_operator(
    name: str, schema: str, *, plain: Kernel, cpu: Kernel, cuda: str, shapes: Kernel
) -> Kernel:
    """Registers `scenelab::name`, and returns it.

    `plain` runs on any device. `cuda` names a Triton kernel's launcher, as `module:function`.

    `shapes` makes the empty results, with the strides that all three give them.
    """
    qualified = f"scenelab::{name}"
    LAUNCHERS[name] = cuda
    torch.library.define(qualified, schema)
    torch.library.impl(qualified, "default", partial(_without_autocast, plain))
    torch.library.impl(qualified, "cpu", partial(_on_torch_threads, cpu))
    guarded = Guarded(name, lambda *arguments: pkgutil.resolve_name(cuda)(*arguments), plain)
    torch.library.impl(qualified, "cuda", partial(_without_autocast, guarded))
    torch.library.register_fake(qualified, shapes)
    return getattr(torch.ops.scenelab, name).default


class Guarded:
    """A float32 kernel that is trusted once it has matched its plain version on this device.

    Triton's interpreter shows no races, so passing the tests without a GPU is not proof enough.
    """

    def __init__(self, name: str, kernel: Kernel, plain: Kernel) -> None:
        self.name = name
        self.kernel = kernel
        self.plain = plain
        self._trusted: set[tuple[Any, ...]] = set()
        self._rejected = False

    def __call__(self, first: Tensor, *others: Any) -> Any:
        if self._rejected or first.dtype != torch.float32 or not first.numel():
            return self.plain(first, *others)
        try:
            result = self.kernel(first, *others)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # no Triton on this platform, no C compiler, or a GPU that is too old
            return self._reject(f"does not run here ({error})", first, *others)
        # Sizes choose the tiles, and Triton builds another program for each choice.
        sizes = ((size - 1).bit_length() for size in first.shape[1:])
        variant = (first.device, *sizes, *(value for value in others if not isinstance(value, Tensor)))
        if variant not in self._trusted:
            try:
                expected = _as_tuple(self.plain(*map(in_float64, (first, *others))))
            except torch.OutOfMemoryError:  # the plain version could not take its place either
                self._warn("runs unchecked, for lack of memory.")
                self._trusted.add(variant)
                return result
            if all(part.isfinite().all() and part.any() for part in expected):  # or it would prove nothing
                if not agrees(result, expected):
                    return self._reject("differs from its plain version", first, *others)
                self._trusted.add(variant)
        return result

    def _reject(self, reason: str, *arguments: Any) -> Any:
        self._rejected = True
        self._warn(f"{reason}. The slower plain version takes its place.")
        return self.plain(*arguments)

    def _warn(self, ending: str) -> None:
        text = f"The GPU kernel {self.name} {ending}"
        if text not in kernel_warnings:
            kernel_warnings.append(text)
        warnings.warn(text, stacklevel=3)


def _without_autocast(kernel: Kernel, first: Tensor, *others: Any) -> Any:
    with torch.autocast(first.device.type, enabled=False):
        return kernel(first, *others)


def _on_torch_threads(kernel: Kernel, *arguments: Any) -> Any:
    use_torch_threads()
    is_first = kernel not in _called
    _called.add(kernel)
    with (
        kernel_turn(),
        waiting("Compiling a CPU kernel, once for each install") if is_first else nullcontext(),
    ):
        return kernel(*(value.detach() if isinstance(value, Tensor) else value for value in arguments))


def in_float64(value: Any) -> Any:
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def agrees(found: Tensor | tuple[Tensor, ...], expected: Tensor | tuple[Tensor, ...]) -> bool:
    pairs = zip(_as_tuple(found), _as_tuple(expected), strict=True)
    return all((part.to(plain) - plain).abs().max() <= TOLERANCE * plain.abs().max() for part, plain in pairs)
