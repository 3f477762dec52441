"""`predict`'s folder in a bucket: a local copy that is worked on, and whose changes are sent back."""

import os
import re
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.models.waiting import waiting
from scenelab.pipeline.fetch.archives import check_inside
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.outline import fetch
from scenelab.pipeline.fetch.sources import Opened
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.folders import STREAMS, entries_below
from scenelab.pipeline.storage.workspace import Workspace, writable_folder

SECONDS_BETWEEN_UPLOADS = 30  # a command that is killed loses no more work than this
PARTIAL = re.compile(r"(^|/)\.(\w+\.partial$|partial-)")


@contextmanager
def open_output(workspace: Workspace, out: str) -> Iterator[Opened]:
    """Yields the folder to write to. A bucket gets what was written even if the block fails."""
    if not is_uri(out):
        folder = writable_folder(out, "--out")
        yield Opened(folder, str(folder))
        return
    target = BucketPath.parse(out)
    target.check_access()
    _check_writable(target)
    with workspace.scratch() as scratch:
        copy = _Copy(target, scratch)
        opened = Opened(copy.folder, str(target))
        with opened.in_errors(), copy.kept_in_step():
            yield opened


def _check_writable(target: BucketPath) -> None:
    """Otherwise a refusal would show only at the end, and cost all labels."""
    probe = target / f".{uuid.uuid4().hex}.partial"
    try:
        probe.write_bytes(b"")
    except OSError as error:
        cause = f"it cannot be written to ({redacted(str(error))})."
        raise InputError(
            target, cause, "allow that in the bucket's policy, or choose another --out."
        ) from None
    with suppress(OSError):  # most commands delete nothing, and so need no right to
        probe.unlink()


class _Copy:
    def __init__(self, target: BucketPath, scratch: Path) -> None:
        self._target = target
        self._seal = scratch / "seal"  # if it is gone, someone else has deleted the copy's files
        self._seal.touch()
        self.folder = folder = scratch / "out"
        folder.mkdir()
        names = ["/".join(file.parts) for file in entries_below(target)]
        for name in names:
            check_inside(name, target)
        with waiting(f"Downloading the earlier labels in {target}"):
            fetch({folder / name: target / name for name in names})
        self._sent = self._states()

    @contextmanager
    def kept_in_step(self) -> Iterator[None]:
        has_ended = threading.Event()

        def upload_in_turns() -> None:
            while not has_ended.wait(SECONDS_BETWEEN_UPLOADS):
                with suppress(OSError, InputError):  # the last upload raises, if the fault lasts
                    self._upload()

        thread = threading.Thread(target=upload_in_turns)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
            with waiting(f"Uploading to {self._target}"):
                self._upload()
                self._delete_removed()

    def _upload(self) -> None:
        """Sends the hidden files first, as the index must know a table before that is there."""
        states = self._states()
        self._check_seal()
        changed = {name for name, state in states.items() if self._sent.get(name) != state}
        hidden = {name for name in changed if Path(name).name.startswith(".")}

        def send(name: str) -> None:
            (self._target / name).write_bytes((self.folder / name).read_bytes())
            self._sent[name] = states[name]

        with ThreadPoolExecutor(STREAMS) as pool:
            list(pool.map(send, hidden))
            list(pool.map(send, changed - hidden))

    def _delete_removed(self) -> None:
        """Deletes the objects whose copies the command has removed."""
        removed = [name for name in self._sent if not os.path.lexists(self.folder / name)]
        self._check_seal()
        for name in removed:
            with suppress(FileNotFoundError):
                (self._target / name).unlink()

    def _check_seal(self) -> None:
        if not self._seal.exists():
            raise InputError(self._target, "its copy on this computer was deleted.", "repeat the command.")

    def _states(self) -> dict[str, tuple[int, float]]:
        """Returns the size and the time of each file that is whole."""
        files = {"/".join(file.parts): (file.size, file.time) for file in entries_below(self.folder)}
        return {name: state for name, state in files.items() if not PARTIAL.search(name)}
