"""Recognises the samples that the last ingest read, so that only new or changed ones are decoded."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.band_statistics import BandMeasures
from scenelab.pipeline.data.pictures import suits_pillow
from scenelab.pipeline.data.sample_reading import Decoded, Remark, Summary
from scenelab.pipeline.formats.base import Sample


class Known(BaseModel):
    """What reading a sample gave, and where its row is."""

    fingerprint: str
    shard: str
    row: int
    height: int
    width: int
    digest: str
    photo: str
    pixels: dict[int, int]
    brightest: float
    darkest: float = 0
    is_deep: bool = False
    looks: str = ""
    is_blank: bool = False
    remarks: tuple[Remark, ...] = ()
    borders: int = 0
    is_draft: bool = False
    bands: BandMeasures = BandMeasures(3)
    pixel_size: float | None = None
    suits_pillow: bool = True
    """Whether Pillow alone gives the same photo, as format version 1 assumes."""

    @classmethod
    def of(cls, summary: Summary, fingerprint: str | None, decoded: Decoded) -> "Known":
        """Still without its place in a shard."""
        own = {key: value for key, value in vars(summary).items() if key in cls.model_fields}
        height, width = decoded.labels.shape
        return cls(
            **own | {"photo": summary.photo.hex(), "looks": summary.looks.hex()},
            fingerprint=fingerprint or "",
            shard="",
            row=0,
            height=height,
            width=width,
            suits_pillow=suits_pillow(decoded.encoded, decoded.raster),
        )

    def summary(self, sample: Sample) -> Summary:
        own = {key: value for key, value in self if key in Summary.__dataclass_fields__}
        own["photo"], own["looks"] = bytes.fromhex(self.photo), bytes.fromhex(self.looks)
        return Summary(sample.split, sample.id, **own)


class KnownSamples(Document):
    """Of the version that was ingested last. It is a cache, and may be deleted."""

    KIND = "list of ingested files"
    code: str
    """Another scenelab may read the same files otherwise."""
    splits: dict[str, dict[str, Known]]
    """By split and id."""


def fingerprint(sample: Sample, classes: int, source: Path) -> str | None:
    """A digest of the sample's bytes and of how they are read, wherever the source lies."""
    return _with_files(_readers(sample, classes, source), sample)


def fingerprints(samples: Sequence[Sample], classes: int, source: Path | None) -> list[str | None]:
    """Of each. Most layouts have one reader for all samples, which is then described once."""
    readers: dict[tuple[int, int, Path], bytes] = {}
    marks: list[str | None] = []
    for sample in samples:
        if sample.window:  # a digest of its whole file would take longer than reading the tile
            marks.append(None)
            continue
        key = id(sample.read_image), id(sample.read_label), source or sample.image.parent
        if key not in readers:
            readers[key] = _readers(sample, classes, key[2])
        marks.append(_with_files(readers[key], sample))
    return marks


def _readers(sample: Sample, classes: int, source: Path) -> bytes:
    encoded = io.BytesIO()
    _Portable(encoded, source).dump(
        (classes, sample.read_image, sample.read_label, sample.exif, sample.measures_bands)
    )
    return encoded.getvalue()


def _with_files(readers: bytes, sample: Sample) -> str | None:
    total = hashlib.sha256(readers)
    try:
        for path in (
            (sample.image, sample.label, *sample.more_labels) if sample.opens_label else (sample.image,)
        ):
            total.update(hashlib.sha256(path.read_bytes()).digest())
    except OSError:  # reading the sample will explain it
        return None
    return total.hexdigest()[:32]


class _Portable(pickle.Pickler):
    """The same bytes for equal readers, in any process."""

    def __init__(self, file: io.BytesIO, source: Path) -> None:
        super().__init__(file)
        self.fast, self.source = True, str(source)  # `fast` does not note which objects are one and the same

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Path) or (isinstance(value, str) and self.source in value):
            return str(value).replace(self.source, "")
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None
