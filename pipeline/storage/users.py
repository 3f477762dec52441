"""Who is using a data set, a run or a model, so that nothing is removed from under a job.

Each side first leaves its own mark and then looks for the other's, so at least one of them sees the other.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock

from scenelab.models.waiting import waiting
from scenelab.pipeline.storage.buckets import BucketPath, Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.locks import LEASE_SECONDS, renewed

SECONDS_BETWEEN_LOOKS = 0.5


@contextmanager
def in_use(*subjects: Location) -> Iterator[None]:
    """Any number of jobs may hold it. It waits for a removal that has begun."""
    with ExitStack() as stack:
        for subject in subjects:
            own = stack.enter_context(_marked(subject, "user"))
            while _others(own, "remover"):
                with waiting(f"Waiting while {subject.name} is tidied"):
                    time.sleep(SECONDS_BETWEEN_LOOKS)
        yield


@contextmanager
def unused(subject: Location) -> Iterator[bool]:
    """Yields whether no job uses it. If none does, none starts to until the block ends."""
    with ExitStack() as stack:
        own = stack.enter_context(_marked(subject, "remover"))
        if not (is_free := not _others(own, "user")):
            stack.close()
        yield is_free


@contextmanager
def _marked(subject: Location, role: str) -> Iterator[Location]:
    """At the top of the workspace: a file lock or, in a bucket, a lease. A kill releases either."""
    key = digest([subject.parent.name, subject.name])[:16]
    mark = subject.parent.parent / f".{key}@{role}@{uuid.uuid4().hex}"
    if isinstance(mark, BucketPath):
        mark.write_bytes(b"")
        with renewed(mark, LEASE_SECONDS):
            yield mark
        return
    mark.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(mark):
            yield mark
    finally:
        mark.unlink(missing_ok=True)


def _others(own: Location, role: str) -> bool:
    prefix = f"{own.name.partition('@')[0]}@{role}@"
    if isinstance(own, BucketPath):  # ages are read from the server's clock alone
        times = {entry.base_name: entry.mtime_ns / 1e9 for entry in own.parent.entries() if entry.is_file}
        return any(
            name.startswith(prefix) and times[own.name] - at < LEASE_SECONDS for name, at in times.items()
        )
    for mark in own.parent.glob(f"{prefix}*"):
        with suppress(FileNotFoundError):
            is_old = time.time() - mark.stat().st_mtime > LEASE_SECONDS  # a new one may not be locked yet
            try:
                FileLock(mark).acquire(blocking=False).lock.release()
            except TimeoutError:
                return True
            if is_old:
                mark.unlink()
    return False
