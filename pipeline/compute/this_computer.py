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
    """The variables that tell OpenMP how idle threads wait. It reads them once, when torch is imported.

    By default they spin for milliseconds. When another program takes a core, each operation then waits for a
    thread that a spinning one keeps from running, and work takes ten times as long. To sleep at once
    costs up to a sixth of a training step, so they spin for microseconds. The user's own settings stand.
    """
    own = {name: os.environ[name] for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT") if name in os.environ}
    return own or {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}


def own_cores() -> int:
    """Within this process's CPU affinity and its container's limit."""
    from joblib import cpu_count

    return int(cpu_count())


def usable_threads() -> int:
    """All cores, unless OMP_NUM_THREADS allows fewer."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return min(own_cores(), int(allowed) or 1) if allowed.isdecimal() else own_cores()


def own_memory() -> int:
    """In bytes, within a container's limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def own_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def own_random_state(gpus: Sequence[int] = ()) -> Iterator[None]:
    """PyTorch has one generator for all threads, so seeded work takes turns, and then puts the state back."""
    import torch

    with _RANDOM_STATE, torch.random.fork_rng(gpus):
        yield


@contextmanager
def memory_reused() -> Iterator[None]:
    """glibc would return each large tensor to the system and fault it in again, a fifth of a step's time."""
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
