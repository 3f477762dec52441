"""`predict`'s folder in a bucket: a local copy that is worked on, and whose changes are sent back."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from scenelab.models.waiting import waiting
from scenelab.pipeline.fetch.archives import check_inside
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.outline import fetch
from scenelab.pipeline.fetch.sources import Opened
from scenelab.pipeline.storage.buckets import BucketPath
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
    with workspace.scratch() as folder:
        copy = _Copy(target, folder)
        opened = Opened(folder, str(target))
        with opened.in_errors(), copy.kept_in_step():
            yield opened


class _Copy:
    def __init__(self, target: BucketPath, folder: Path) -> None:
        self._target = target
        self._folder = folder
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
                with suppress(OSError):  # the last upload raises, if the bucket is still away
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

    def _upload(self) -> None:
        """Sends the hidden files first, as the index must know a table before that is there."""
        states = self._states()
        changed = {name for name, state in states.items() if self._sent.get(name) != state}
        hidden = {name for name in changed if Path(name).name.startswith(".")}

        def send(name: str) -> None:
            (self._target / name).write_bytes((self._folder / name).read_bytes())
            self._sent[name] = states[name]

        with ThreadPoolExecutor(STREAMS) as pool:
            list(pool.map(send, hidden))
            list(pool.map(send, changed - hidden))
        for name in self._sent.keys() - states.keys():
            (self._target / name).unlink()
            del self._sent[name]

    def _states(self) -> dict[str, tuple[int, float]]:
        """Returns the size and the time of each file that is whole."""
        files = {"/".join(file.parts): (file.size, file.time) for file in entries_below(self._folder)}
        return {name: state for name, state in files.items() if not PARTIAL.search(name)}
