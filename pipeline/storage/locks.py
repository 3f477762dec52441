"""One process at a time for a run, a study or a retraining: a file lock in a folder, a lease in a bucket."""

import ctypes
import logging
import random
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from scenelab.models.errors import ExplainedError, InputError
from scenelab.pipeline.storage.buckets import BucketPath, Location

log = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
_REVOKED = ".revoked"


@contextmanager
def locked(subject: Location, cause: str, fix: str, lease_seconds: float = LEASE_SECONDS) -> Iterator[None]:
    """Holds the subject's lock, or raises with this cause and fix. A killed process's lock is taken over."""
    lock = subject.with_name(f".{subject.name}.lock")
    busy = InputError(subject, cause, fix)
    if isinstance(lock, BucketPath):
        with renewed(_claim(lock, busy, lease_seconds), lease_seconds):
            yield
        return
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)  # the system releases it when the process ends
    except Timeout:
        raise busy from None
    with held:
        yield


def _claim(lock: BucketPath, busy: InputError, lease_seconds: float) -> BucketPath:
    """Writes a claim, then lists the claims. S3 is consistent, so of two rivals at least one sees the other.

    Ages are read from the server's clock alone. A rival's claim is watched until it is renewed or expires.
    """
    first_seen: dict[str, float] = {}
    while True:
        claim = lock / uuid.uuid4().hex
        claim.write_bytes(b"")
        times = {entry.base_name: entry.mtime_ns / 1e9 for entry in lock.entries()}
        now = times.pop(claim.name)
        rivals = {
            name: at for name, at in times.items() if name.removesuffix(_REVOKED) + _REVOKED not in times
        }
        for name in [name for name, at in rivals.items() if now - at > lease_seconds]:
            (lock / (name + _REVOKED)).write_bytes(b"")
            del rivals[name]
        if not rivals:
            return claim
        claim.unlink()
        if not first_seen:
            log.info("Waiting up to %.0f s to see whether the last process here has ended", lease_seconds)
        first_seen = rivals | first_seen
        if any(first_seen[name] != at for name, at in rivals.items()):  # it was renewed, so its holder lives
            raise busy
        time.sleep(random.uniform(1, 2) * lease_seconds / 30)


@contextmanager
def renewed(claim: BucketPath, lease_seconds: float) -> Iterator[None]:
    """Renews a lease while the block runs, and interrupts the block if a rival has revoked the lease."""
    released = threading.Event()
    revoked = threading.Event()

    def renew() -> None:
        while not released.wait(lease_seconds / 6):
            with suppress(OSError):  # in an outage, no rival can claim it either
                claim.write_bytes(b"")
                if claim.with_name(claim.name + _REVOKED).exists():
                    revoked.set()
                    return interrupt()

    thread = threading.Thread(target=renew, daemon=True)
    with _interruptible() as interrupt:
        thread.start()
        try:
            yield
        except KeyboardInterrupt:
            if not revoked.is_set():
                raise
            raise ExplainedError(
                claim.parent,
                "another process took over while this one was cut off, so this one has stopped.",
                "let the other one finish.",
            ) from None
        finally:
            released.set()
            thread.join()
            with suppress(OSError):  # it then expires
                claim.unlink()


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """Yields a function with which another thread raises KeyboardInterrupt in this one."""
    thread_id = threading.get_ident()
    if thread_id != threading.main_thread().ident:  # which gets no signals
        interrupt = ctypes.py_object(KeyboardInterrupt)
        yield lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), interrupt)
        return
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # SIGINT may be ignored, as under `&`
    try:
        yield lambda: signal.pthread_kill(thread_id, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
