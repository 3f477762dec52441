"""Where scenelab keeps its state."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.storage.buckets import BucketPath, Location

FOLDERS = (
    "datasets",
    "runs",
    "checks",
    "audits",
    "drafts",
    "evaluations",
    "studies",
    "comparisons",
    "retraining",
    "potentials",
    "fits",
    "mlflow-artifacts",
    "downloads",
    "logs",
)
"""Those that scenelab writes to, at the top of a workspace."""
UPLOADS = 8  # at a time
_NAME = re.compile(r"\w([\w. +-]{0,78}\w)?")


@dataclass(frozen=True)
class Workspace:
    root: Path
    """A folder on this computer. With a bucket, it holds only logs, downloads and copies."""
    bucket: BucketPath | None = None

    @classmethod
    def at(cls, location: str | Path | None = None) -> "Workspace":
        """Opens a folder or a bucket, by default SCENELAB_WORKSPACE or ./workspace. It writes nothing."""
        location = location or os.environ.get("SCENELAB_WORKSPACE") or "workspace"
        if "://" not in str(location):
            return cls(writable_folder(location, "--workspace"))
        bucket = BucketPath.parse(str(location))
        bucket.check_access()
        identity = f"{bucket} {bucket.options} {os.environ.get('AWS_ENDPOINT_URL')}"
        name = f"{name_from(str(bucket.key))}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        return cls(writable_folder(cache_folder() / name, "XDG_CACHE_HOME"), bucket)

    @property
    def store(self) -> Location:
        """Where data sets, runs and results are kept."""
        return self.bucket or self.root

    def dataset(self, name: str) -> Location:
        """Returns the folder of a data set."""
        return self.store / "datasets" / checked_name(name)

    def run(self, name: str) -> Location:
        """Returns the folder of a run."""
        return self.store / "runs" / checked_name(name)

    def model(self, name: str) -> Location:
        """Returns the folder with a registered model's history."""
        return self.store / "retraining" / checked_model_name(name)

    def stored(self, path: Path) -> Location:
        """Returns where a path below `root` is kept."""
        return self.store / path.relative_to(self.root).as_posix()

    def contains(self, path: Location) -> bool:
        """Whether a path lies in the workspace, with no link on the way to it."""
        if isinstance(path, BucketPath):
            return self.bucket is not None and path.key.is_relative_to(self.bucket.key)
        steps = [step for step in (path, *path.parents) if self.root in step.parents]
        return bool(steps) and not any(step.name == ".." or step.is_symlink() for step in steps)

    def publish(self, path: Path) -> None:
        """Copies a file or a folder that was written below `root` to the bucket, if there is one."""
        if not self.bucket:
            return
        files = list(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]))
        with ThreadPoolExecutor(UPLOADS) as pool:
            for is_card in (False, True):  # a card goes last, as it marks a whole model
                group = [file for file in files if (file.name == CARD_FILE) == is_card]
                list(pool.map(lambda file: self.stored(file).write_bytes(file.read_bytes()), group))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary folder below `root`."""
        self.root.mkdir(parents=True, exist_ok=True)
        self._remove_abandoned_scratch()
        with (
            tempfile.TemporaryDirectory(prefix=".scratch-", dir=self.root) as folder,
            FileLock(Path(folder, "lock")),
        ):
            files = Path(folder, "files")
            files.mkdir()
            yield files

    def _remove_abandoned_scratch(self) -> None:
        for lock in filter(self.contains, self.root.glob(".scratch-????????/lock")):
            with suppress(OSError):  # which includes that it is in use
                is_scratch = set(os.listdir(lock.parent)) <= {"lock", "files"} and not lock.stat().st_size
                if is_scratch and time.time() - lock.stat().st_mtime > 60:  # a new one may not be locked yet
                    with FileLock(lock, blocking=False):
                        shutil.rmtree(lock.parent)

    def names(self, kind: str) -> list[str]:
        """Returns the names of what is stored under `datasets`, `runs`, `studies` or `retraining`."""
        paths = (self.store / kind).glob("*")
        return sorted(p.name for p in paths if is_name(p.name) and (isinstance(p, BucketPath) or p.is_dir()))


def cache_folder() -> Path:
    """Returns scenelab's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "scenelab").expanduser()


def writable_folder(location: str | Path, option: str) -> Path:
    """Returns the absolute path of a folder that can be written to, or made."""
    folder = Path(location).expanduser().resolve()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(existing, "not a folder that can be written to.", f"choose another {option}.")
    return folder


def is_name(name: str) -> bool:
    """Whether a data set or a run can have this name."""
    return _NAME.fullmatch(name) is not None


def checked_name(name: str) -> str:
    """Returns the name of a data set or a run, or refuses it."""
    if not is_name(name):
        raise InputError(
            repr(name),
            "a data set or a run cannot have this name.",
            "use up to 80 letters, digits, spaces and . _ + -, with a letter or digit at each end.",
        )
    return name


def checked_model_name(name: str) -> str:
    """Returns a registered model's name, or refuses it. It must suit `models:/NAME@ALIAS` and runs' names."""
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,58}[A-Za-z0-9])?", name):
        raise InputError(
            repr(name),
            "a registered model cannot have this name.",
            "use up to 60 of A to Z, digits and . _ -, with a letter or digit at each end.",
        )
    return name


def name_from(text: str) -> str:
    """Returns a valid name that resembles `text`, short enough to be part of another."""
    return re.sub(r"\W+", "-", text)[:30].strip("-") or "data"
