"""Keeps numba's kernels within the threads that PyTorch was given."""

import threading
from contextlib import AbstractContextManager, nullcontext

import numba
import torch

_ONE_AT_A_TIME = threading.Lock()


def use_torch_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba's first call resets the OpenMP pool that both share
        torch.set_num_threads(threads)


def kernel_turn() -> AbstractContextManager[object]:
    """Returns a lock for running a kernel, where one is needed.

    Without OpenMP or TBB, as on macOS, numba aborts the process if two threads run kernels at once.
    """
    return _ONE_AT_A_TIME if numba.threading_layer() == "workqueue" else nullcontext()
