"""This computer's cores and memory, and how scenelab uses them. Importing it loads neither torch nor Ray."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# The settings of `mallopt`, from glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_RANDOM_STATE = threading.RLock()


def thread_policy() -> dict[str, str]:
    """Returns the variables that tell OpenMP how idle threads wait. It reads them when torch is imported.

    By default they spin for milliseconds. When another program takes a core, each operation then waits for a
    thread that a spinning one keeps from running, and work takes ten times as long. To sleep at once
    costs up to a sixth of a training step, so they spin for microseconds. The user's own settings stand.
    """
    defaults = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}
    return {name: os.environ[name] for name in defaults if name in os.environ} or defaults


def core_count() -> int:
    """Returns the cores within this process's CPU affinity and its container's limit."""
    from joblib import cpu_count

    return int(cpu_count())


def usable_threads() -> int:
    """Returns the number of cores, unless OMP_NUM_THREADS allows fewer."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count(), int(allowed) or 1) if allowed.isdecimal() else core_count()


def memory_limit() -> int:
    """Returns the bytes of memory, within a container's limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def gpu_count() -> int:
    """Returns the number of GPUs that PyTorch can use."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Sets the number of PyTorch's threads for a block."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def forked_rng(gpus: Sequence[int] = ()) -> Iterator[None]:
    """Puts PyTorch's random state back after a block. All threads share it, so such blocks take turns."""
    import torch

    with _RANDOM_STATE, torch.random.fork_rng(gpus):
        yield


@contextmanager
def memory_reused() -> Iterator[None]:
    """Makes glibc keep freed memory. Faulting each large tensor in anew costs a fifth of a step's time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 1 << 30)
    libc.mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)
    try:
        yield
    finally:  # to where glibc's own tuning ends up
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
