"""The check stage: every problem of a source in one pass, and a page of its masks over their images."""

import os
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps
from pydantic import BaseModel, Field

from scenelab.models.images.band_names import OtherBandsError
from scenelab.models.images.labels import Colour
from scenelab.models.images.pixel_sizes import length_text
from scenelab.models.images.rasters import Raster
from scenelab.models.levels import Levels, Range, range_text
from scenelab.models.photos import to_rgb
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.background import background_of
from scenelab.pipeline.data.band_statistics import usual_count
from scenelab.pipeline.data.pictures import overlay, shrunk
from scenelab.pipeline.data.sample_reading import Summary, decode_sample
from scenelab.pipeline.fetch.sources import Opened, open_source, source_name
from scenelab.pipeline.formats.base import ParallelMap, Sample
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.holdout import BUFFER
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.formats.tree.files import plain_text
from scenelab.pipeline.ingest.contents import Contents, list_samples, settle
from scenelab.pipeline.ingest.findings import Finding, findings
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.ingest.sharding import inspect_samples
from scenelab.pipeline.ingest.twins import Twins
from scenelab.pipeline.reports.pages import render
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.storage.stored_files import replacing_report

# The most that the page shows:
EXAMPLES = 24
PAIRS = 30
PAIR_SIDE = 240
# The most that are printed:
REASONS = 8
CLASS_ROWS = 40


class ClassCount(BaseModel):
    name: str
    pixels: int
    images: int
    splits: dict[str, int] = Field(default_factory=dict)
    """The images that show it, by split."""


class Unused(BaseModel):
    file: str
    reason: str


class CheckResult(Result):
    source: str
    format: str
    splits: dict[str, int]
    """The number of good images in each."""
    classes: list[ClassCount]
    errors: list[Finding]
    warnings: list[Finding]
    page: str
    files: dict[str, int] = Field(default_factory=dict)
    """How many were read as photos, masks, class tables and so on."""
    unused: list[Unused] = Field(default_factory=list)
    split_origins: dict[str, str] = Field(default_factory=dict)
    """The folders or lists that made each split."""
    pairing: list[str] = Field(default_factory=list)
    """The patterns of partners' names, where these differ."""
    levels: Range | None = None
    """Black and white in the photos of more than 8 bits."""
    near_duplicates: list[tuple[str, str]] = Field(default_factory=list)
    """Pairs of photos in different splits, the most alike first."""
    bands: int = 3
    """The number of bands that are used. Grey counts as 1."""
    band_choice: list[str] = Field(default_factory=list)
    """The choice of bands in words, for photos that are neither grey nor RGB."""
    pixel_size: float | None = None
    """The size in metres to which the photos are resampled."""
    resampling: list[str] = Field(default_factory=list)

    def parts(self) -> list[str | Table]:
        found = [
            f"{'Error' if f.is_error else 'Warning'}: {f.text()}\n" for f in (*self.errors, *self.warnings)
        ]
        errors, warnings = (sum(f.count for f in kind) for kind in (self.errors, self.warnings))
        lines = {
            "Layout": [f"{self.format}, {len(self.classes)} classes"],
            "Pairs": self.pairing,
            "Levels": [f"{range_text(self.levels)} is black to white"] if self.levels else [],
            "Bands": self.band_choice,
            "Pixels": self.resampling,
            "Good": [split_sizes(self.splits) or "no images"],
            "Found": [f"errors {errors}, warnings {warnings}"],
            "Splits": [f"{split}: {origin}" for split, origin in self.split_origins.items()],
            "Read": [
                ", ".join(f"{role} {count}" for role, count in self.files.items() if count) or "nothing"
            ],
            "Unused": self._unused_lines(),
            "Page": [self.page],
        }
        text = (
            f"{'' if n else title + ':':8}{line}"
            for title, entries in lines.items()
            for n, line in enumerate(entries)
        )
        return [*found, *self._class_table(), "\n".join(text)]

    def _unused_lines(self) -> list[str]:
        lines = [
            f"{len(files)} × {reason}: {files[0]}{', …' if len(files) > 1 else ''}"
            for reason, files in self.unused_by_reason().items()
        ]
        if len(lines) > REASONS:
            return [*lines[:REASONS], "others, which the page lists"]
        return lines or ["nothing"]

    def _class_table(self) -> list[str | Table]:
        """Tabulates each class's images by split. Of very many classes, it has the rarest."""
        if not self.splits:
            return []
        rarest = {entry.name for entry in sorted(self.classes, key=lambda entry: entry.images)[:CLASS_ROWS]}
        rows: list[list[Cell]] = [
            [entry.name, *(entry.splits.get(split, 0) for split in self.splits)]
            for entry in self.classes
            if entry.name in rarest
        ]
        which = "each class" if len(rows) == len(self.classes) else f"the {len(rows)} rarest classes"
        return [f"Images that show {which}:", Table(["class", *self.splits], [rows])]

    def unused_by_reason(self) -> dict[str, list[str]]:
        by_reason = defaultdict(list)
        for entry in self.unused:
            by_reason[entry.reason].append(entry.file.removeprefix(self.source + os.sep))
        return by_reason


class _Pictures(NamedTuple):
    examples: list[tuple[Summary, Image.Image]]
    """Labels over their photos."""
    twins: list[tuple[Twins, Image.Image]]
    background: int | None
    """The class that the examples leave unpainted."""


def check(context: Context, source: str | Path, options: SourceOptions = AS_FOUND) -> CheckResult:
    """Reads the source as `ingest` would, and stores only the page."""
    workspace = context.workspace
    folder = workspace.root / "checks" / source_name(str(source))
    with open_source(workspace, str(source), resources=context.resources) as opened:
        parallel = opened.executor(context, Files.labelled(opened.folder), [opened.folder]).map
        listed = list_samples(opened.folder, parallel, options)
        with waiting(f"Reading {len(listed.listing.samples):,} images"):
            packed = inspect_samples(parallel, listed.listing.samples, len(listed.listing.classes))
        contents = settle(workspace, listed, packed)
        pictures = _draw_pictures(parallel, contents)
    result = _result(contents, opened, page=str(workspace.stored(folder / "check.html")))
    _write_page(folder, result, contents, pictures)
    workspace.publish(folder)
    return result


def _draw_pictures(parallel: ParallelMap, contents: Contents) -> _Pictures:
    examples = _choose_examples(contents)
    pixels = [contents.class_pixels[index] for index in range(len(contents.classes))]
    background = background_of(contents.classes, pixels, contents.listed.description.background)
    preview = partial(_preview, palette=contents.palette, levels=contents.levels, clear=background)
    previews = parallel(preview, [contents.samples[summary.key] for summary in examples])
    twins = contents.twins[:: max(1, len(contents.twins) // PAIRS)][:PAIRS]
    pairs = parallel(partial(_side_by_side, levels=contents.levels), twins)
    return _Pictures(
        list(zip(examples, previews, strict=True)), list(zip(twins, pairs, strict=True)), background
    )


def _result(contents: Contents, opened: Opened, page: str) -> CheckResult:
    def shown(path: Path) -> str:
        return opened.shown(str(path))

    listed = contents.listed
    levels = contents.levels
    found = findings(contents, opened.shown)
    return CheckResult(
        source=shown(listed.root),
        format=listed.format,
        splits=Counter(summary.split for summary in contents.summaries),
        classes=[_class_count(contents, index) for index in range(len(contents.classes))],
        errors=[finding for finding in found if finding.is_error],
        warnings=[finding for finding in found if not finding.is_error],
        page=page,
        files=listed.inventory.read,
        unused=[
            Unused(file=shown(path), reason=opened.shown(reason))
            for path, reason in listed.inventory.unused.items()
        ],
        split_origins=_split_origins(listed),
        pairing=listed.inventory.pairing,
        levels=None if levels.bands else levels.deep,
        bands=len(levels.bands.used) if levels.bands else usual_count([s.bands for s in contents.summaries]),
        band_choice=_band_choice(levels),
        pixel_size=levels.pixel_size,
        resampling=_resampling(levels, list(contents.pixel_sizes.values())),
        near_duplicates=[(shown(first.image), shown(second.image)) for first, second, _ in contents.twins],
    )


def _write_page(folder: Path, result: CheckResult, contents: Contents, pictures: _Pictures) -> None:
    page = render(
        "check.html",
        name=folder.name,
        result=result,
        palette=contents.palette,
        pixels=contents.class_pixels.total(),
        examples=pictures.examples,
        twins=pictures.twins,
        background=pictures.background,
    )
    with replacing_report(folder) as partial_folder:
        (partial_folder / "check.html").write_text(page, encoding="utf-8")


def _class_count(contents: Contents, index: int) -> ClassCount:
    by_split = {split: images[index] for split, images in contents.class_images.items()}
    return ClassCount(
        name=contents.classes[index],
        pixels=contents.class_pixels[index],
        images=sum(by_split.values()),
        splits=by_split,
    )


def _band_choice(levels: Levels) -> list[str]:
    bands = levels.bands
    if bands is None:
        return []
    shown = list(dict.fromkeys(bands.channels[:3]))
    lines = [
        f"{len(bands.used)} of {len(bands.names)} are used: {bands.listed(bands.used)}",
        f"shown as {'red, green and blue' if len(shown) > 1 else 'grey'}: {bands.listed(shown)}",
    ]
    ranges = dict(zip(bands.channels, bands.ranges, strict=True)) if levels.deep else {}
    return lines + [f"{bands.names[band]}: {range_text(ranges[band])}" for band in sorted(ranges)]


def _resampling(levels: Levels, sizes: list[float]) -> list[str]:
    if not levels.pixel_size:
        return []
    smallest, largest, usual = map(length_text, (min(sizes), max(sizes), levels.pixel_size))
    return [usual if smallest == largest else f"{smallest} to {largest}, resampled to {usual}"]


def _choose_examples(contents: Contents) -> list[Summary]:
    """Chooses images that show as many classes as they can between them, then others from all over."""
    chosen: list[Summary] = []
    unseen = set(contents.class_pixels)
    while unseen and len(chosen) < EXAMPLES // 2:
        chosen.append(max(contents.summaries, key=lambda summary: len(unseen & summary.pixels.keys())))
        unseen -= chosen[-1].pixels.keys()
    others = [summary for summary in contents.summaries if summary not in chosen]
    wanted = EXAMPLES - len(chosen)
    return chosen + others[:: max(1, len(others) // wanted)][:wanted]


def _split_origins(listed: Listed) -> dict[str, str]:
    origins: dict[str, Counter[str]] = defaultdict(Counter)
    made = {
        "val": f"about {listed.validation:.0%} of train, drawn because no folder or list is named val",
        BUFFER: "the tiles between train and val, which overlap both",
    }
    for sample in listed.listing.samples:
        origin = made.get(sample.split) if listed.validation else None
        origins[sample.split][origin or sample.origin or "the images that nothing puts elsewhere"] += 1
    return {split: _commonest(counts) for split, counts in origins.items()}


def _commonest(origins: Counter[str]) -> str:
    text = plain_text(", ".join(origin for origin, _ in origins.most_common(3)))
    return f"{text}, and {len(origins) - 3} more" if len(origins) > 3 else text


def _shown(raster: Raster, levels: Levels) -> Image.Image:
    """A photo with other bands is an error, and the page still shows it."""
    try:
        return to_rgb(raster, levels)
    except OtherBandsError:
        return to_rgb(raster, Levels(deep=levels.deep))


def _preview(sample: Sample, palette: list[Colour], levels: Levels, clear: int | None) -> Image.Image:
    problems: list[Problem] = []
    decoded = decode_sample(sample, problems)
    if decoded is None:  # it has changed since it was read
        raise problems[0]
    labels = shrunk(decoded.labels)
    height, width = labels.shape
    photo = _shown(decoded.raster, levels).resize((width, height), Image.Resampling.BILINEAR)
    return overlay(photo, labels, palette, clear)


def _side_by_side(twins: Twins, levels: Levels) -> Image.Image:
    photos = [
        _shown(open_raster(s.image, s.read_image(s.image)), levels) for s in (twins.first, twins.second)
    ]
    photos = [ImageOps.contain(photo, (PAIR_SIDE, PAIR_SIDE), Image.Resampling.BILINEAR) for photo in photos]
    both = Image.new("RGB", (2 * PAIR_SIDE + 4, max(photo.height for photo in photos)), "white")
    for place, photo in enumerate(photos):
        both.paste(photo, (place * (PAIR_SIDE + 4), 0))
    return both
