"""Tasks on an outline. Each fetches the files that it names into a temporary folder of its node."""

import io
import math
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scenelab.models.images.georeference import sidecars
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.compute.executor import Item, Model, Result
from scenelab.pipeline.compute.failures import caught, result_of
from scenelab.pipeline.compute.ray_executor import RayExecutor
from scenelab.pipeline.fetch.outline import Outline, fetch
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.storage.buckets import BucketPath

FILES_PER_PARCEL = 64  # they are fetched side by side


class _Folders(NamedTuple):
    source: Path
    out: Path | None


class _Parcel(NamedTuple):
    work: bytes
    """A function and its items."""
    source: BucketPath
    names: set[str]
    """The files that they open, below `source`."""


class _Answer(NamedTuple):
    outcome: bytes
    written: dict[str, bytes]
    """The files that the task wrote below `out`."""


@dataclass(frozen=True)
class OutlineExecutor(RayExecutor):
    outline: Outline
    out: Path | None = None
    """A folder of the driver's, to which the tasks write."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        step = math.ceil(FILES_PER_PARCEL / (len(self._parcel(function, items[:1]).names) or 1))
        parcels = [self._parcel(function, items[at : at + step]) for at in range(0, len(items), step)]
        return list(self._results(super().map(_run, parcels)))

    def map_with_model(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        parcels = [self._parcel(function, [item]) for item in items]
        return self._results(super().map_with_model(model, _run_with_model, parcels))

    @property
    def _folders(self) -> _Folders:
        return _Folders(self.outline.folder, self.out)

    def _parcel(self, function: Callable[..., Any], items: Sequence[Any]) -> _Parcel:
        packer = _Packer(self._folders)
        work = packer.pack((function, items))
        files = [file for path in packer.opened() if path.is_file() for file in (path, *sidecars(path))]
        return _Parcel(work, self.outline.source, {"/".join(_below(self.outline.folder, f)) for f in files})

    def _results(self, answers: Iterable[_Answer]) -> Iterator[Any]:
        for answer in answers:
            for name, content in answer.written.items():
                assert self.out
                write_whole(self.out / name, content)
            yield from result_of(_unpack(answer.outcome, self._folders))


def _run_with_model(model: Any, parcel: _Parcel) -> _Answer:
    return _run(parcel, model)


def _run(parcel: _Parcel, *leading: Any) -> _Answer:
    with tempfile.TemporaryDirectory(prefix="scenelab-task-") as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        fetch({source / name: parcel.source / name for name in parcel.names})
        function, items = _unpack(parcel.work, _Folders(source, out))
        outcome = caught(lambda: [function(*leading, item) for item in items])
        files = filter(Path.is_file, out.rglob("*"))
        written = {"/".join(_below(out, path)): path.read_bytes() for path in files}
        return _Answer(_Packer(_Folders(source, out)).pack(outcome), written)


class _Packer(pickle.Pickler):
    """Pickles paths, and the messages that name them, so that another computer can put in its own folders."""

    def __init__(self, folders: _Folders) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._folders = folders
        self._source = str(folders.source)
        self._named: set[Path] = set()
        self._only_named: set[Path] = set()

    def pack(self, value: object) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def opened(self) -> set[Path]:
        """Returns the source's paths among what was packed, without annotation files that no task reads."""
        return self._named - self._only_named

    def persistent_id(self, value: Any) -> tuple[str, Sequence[str]] | None:
        if isinstance(value, str):
            return ("text", value.split(self._source)) if self._source in value else None
        if isinstance(value, Sample) and not value.opens_label and value.label != value.image:
            self._only_named.add(value.label)
        if isinstance(value, Path):
            for kind, folder in self._folders._asdict().items():
                if folder and value.parts[: len(folder.parts)] == folder.parts:
                    self._named.update([value] if kind == "source" else [])
                    return kind, _below(folder, value)
        return None


def _unpack(content: bytes, folders: _Folders) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, reference: tuple[str, Sequence[str]]) -> str | Path:
            kind, parts = reference
            return str(folders.source).join(parts) if kind == "text" else Path(getattr(folders, kind), *parts)

    return Unpacker(io.BytesIO(content)).load()


def _below(folder: Path, path: Path) -> tuple[str, ...]:
    return path.parts[len(folder.parts) :]
