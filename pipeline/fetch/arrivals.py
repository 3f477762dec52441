"""Whether a source is still being written to."""

import time
from collections.abc import Collection
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.models.waiting import duration
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.sources import Opened
from scenelab.pipeline.formats.tree.files import walk
from scenelab.pipeline.storage.workspace import Workspace


class StillArrivingError(InputError):
    """Files of the source have changed too lately for it to be whole."""


def check_quiet(workspace: Workspace, opened: Opened, suffixes: Collection[str], since: float) -> None:
    """No file with one of these suffixes may have changed after `since`. An archive that opens is whole."""
    if opened.is_unpacked or Path(opened.address).parent == workspace.root / "downloads":  # a built-in one
        return
    own = () if opened.folder.is_relative_to(workspace.root) else (workspace.root,)
    # A copy keeps the time of its original, so on a disk only its inode says when it arrived.
    field = "st_mtime" if is_uri(opened.address) else "st_ctime"
    arrivals = {
        path: getattr(path.stat(), field)
        for path in walk(opened.folder)
        if path.suffix in suffixes and path.exists() and not any(map(path.is_relative_to, own))
    }
    if late := [path for path, arrival in arrivals.items() if arrival > since]:
        newest = max(late, key=arrivals.__getitem__)
        age = duration(max(1, time.time() - arrivals[newest]))
        raise StillArrivingError(
            newest,
            f"it changed {age} ago, so files may still be arriving.",
            "repeat the command when the upload has ended.",
        )
