"""Recognises the samples that the last ingest read, so that only new or changed ones are decoded."""

import hashlib
import io
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import model_validator

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import sidecars
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.photo_index import DIGEST_DIGITS
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.code_version import code_version

KNOWN_FILE = "files.json"


class Known(NamedTuple):
    """What reading a sample gave, and where its row is stored."""

    summary: Summary
    fingerprint: str | None
    shard: str
    row: int


class KnownSamples(Document):
    """The samples of the version that was ingested last. It is a cache, and may be deleted."""

    KIND = "list of ingested files"
    format_version: int = 2
    code: str
    """The scenelab that read them. Another may read the same files otherwise."""
    samples: list[Known]

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Its flat entries spare no decoding, as other code wrote them, but they tell labels from drafts."""
        if content.get("format_version") != 1:
            return content
        samples = []
        for split, entries in content["splits"].items():
            for id, entry in entries.items():
                photo = entry["photo"][:DIGEST_DIGITS], entry.get("looks", ""), entry["photo"]
                extent = entry.get("darkest", 0), entry["brightest"], entry.get("is_deep", False)
                summary = entry | {"split": split, "id": id, "photo": photo, "extent": extent}
                samples.append((summary, entry["fingerprint"], entry["shard"], entry["row"]))
        return content | {"samples": samples}


def known_samples(folder: Location) -> list[Known]:
    """Returns what this very scenelab last stored in a data set's folder."""
    with suppress(InputError):  # without it, every file is read
        known = KnownSamples.read(folder / KNOWN_FILE)
        if known.code == code_version():
            return known.samples
    return []


def remember_samples(folder: Location, samples: list[Known]) -> None:
    KnownSamples(code=code_version(), samples=samples).write(folder / KNOWN_FILE)


def fingerprints(samples: Sequence[Sample], classes: int, source: Path | None) -> list[str | None]:
    """Returns a digest of each sample's files and of how they are read, wherever the `source` lies.

    It is None for a tile, as a digest of the whole file would take longer than reading the tile.
    """
    # Most layouts have one reader for all samples, which is then pickled once.
    readers: dict[tuple[int, int, Path], bytes] = {}
    file_digest = lru_cache(_file_digest)  # one mask may serve many photos
    digests: list[str | None] = []
    for sample in samples:
        if sample.window:
            digests.append(None)
            continue
        root = source or sample.image.parent
        key = id(sample.read_image), id(sample.read_label), root
        if key not in readers:
            readers[key] = _pickled_readers(sample, classes, root)
        digests.append(_digest_with_files(readers[key], sample, file_digest))
    return digests


def _pickled_readers(sample: Sample, classes: int, source: Path) -> bytes:
    encoded = io.BytesIO()
    _PortablePickler(encoded, source).dump(
        (classes, sample.read_image, sample.read_label, sample.exif, sample.measures_bands)
    )
    return encoded.getvalue()


def _file_digest(path: Path) -> bytes:
    """Covers its sidecars too."""
    return b"".join(hashlib.sha256(file.read_bytes()).digest() for file in (path, *sidecars(path)))


def _digest_with_files(readers: bytes, sample: Sample, file_digest: Callable[[Path], bytes]) -> str | None:
    total = hashlib.sha256(readers)
    try:
        for path in sample.files if sample.opens_label else (sample.image,):
            total.update(file_digest(path))
    except OSError:  # reading the sample will explain it
        return None
    return total.hexdigest()[:32]


class _PortablePickler(pickle.Pickler):
    """Gives the same bytes for equal readers, in any process and for any place of the source."""

    def __init__(self, file: io.BytesIO, source: Path) -> None:
        super().__init__(file)
        self.fast = True  # so that it does not note which objects are one and the same
        self.source = str(source)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Path) or (isinstance(value, str) and self.source in value):
            return str(value).replace(self.source, "")
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None
