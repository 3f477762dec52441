"""Who is using a data set, a run or a model, so that nothing is removed from under a job.

Each side first leaves its mark and then looks for the other's, so at least one of them sees the other.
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
    """Marks the subjects as used, once any removal has ended. Any number of jobs may do so at once."""
    with ExitStack() as stack:
        for subject in subjects:
            mark = stack.enter_context(_marked(subject, "user"))
            while _has_rival(mark, "remover"):
                with waiting(f"Waiting while {subject.name} is tidied"):
                    time.sleep(SECONDS_BETWEEN_LOOKS)
        yield


@contextmanager
def unused(subject: Location) -> Iterator[bool]:
    """Yields whether no job uses it. If none does, none starts to until the block ends."""
    with ExitStack() as stack:
        mark = stack.enter_context(_marked(subject, "remover"))
        is_free = not _has_rival(mark, "user")
        if not is_free:
            stack.close()
        yield is_free


@contextmanager
def _marked(subject: Location, role: str) -> Iterator[Location]:
    """Leaves a file lock or, in a bucket, a lease at the top of the workspace. A kill releases either."""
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


def _has_rival(mark: Location, role: str) -> bool:
    """Whether a living process has marked the same subject in this role. Dead local marks are removed."""
    prefix = f"{mark.name.partition('@')[0]}@{role}@"
    if isinstance(mark, BucketPath):  # ages are read from the server's clock alone
        times = {entry.base_name: entry.mtime_ns / 1e9 for entry in mark.parent.entries() if entry.is_file}
        now = times[mark.name]
        return any(name.startswith(prefix) and now - at < LEASE_SECONDS for name, at in times.items())
    for rival in mark.parent.glob(f"{prefix}*"):
        with suppress(FileNotFoundError):
            is_old = time.time() - rival.stat().st_mtime > LEASE_SECONDS  # a new one may not be locked yet
            try:
                FileLock(rival).acquire(blocking=False).lock.release()
            except TimeoutError:
                return True
            if is_old:
                rival.unlink()
    return False
