"""The check stage: every problem of a source in one pass, and a page of its masks over their images."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps
from pydantic import BaseModel, Field

from scenelab.models.images.bands import OtherBandsError
from scenelab.models.images.labels import Colour
from scenelab.models.images.pixel_sizes import length_text
from scenelab.models.images.rasters import Raster
from scenelab.models.levels import Levels, Range, range_text
from scenelab.models.photos import to_rgb
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.band_statistics import usual_count
from scenelab.pipeline.data.pictures import overlay, shrunk
from scenelab.pipeline.data.sample_reading import Summary, decode_sample
from scenelab.pipeline.fetch.sources import open_source, source_name
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.holdout import BUFFER
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import Listed, list_source
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.formats.tree.files import plain_text
from scenelab.pipeline.ingest.findings import (
    Finding,
    class_images,
    class_pixels,
    data_levels,
    findings,
    pixel_sizes,
)
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.ingest.returned_drafts import with_drafts_in_training
from scenelab.pipeline.ingest.sharding import Packed, cut_into_shards, inspect
from scenelab.pipeline.ingest.twins import Twins
from scenelab.pipeline.reports.pages import render
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.storage.stored_files import replacing_report

PICTURES, PAIRS, REASONS = 24, 30, 8
PAIR_SIDE = 240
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
    """Their good images."""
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
    """Across splits, the nearest first."""
    bands: int = 3
    """Those that are used. Grey counts as 1."""
    band_choice: list[str] = Field(default_factory=list)
    """In words, for photos that are neither grey nor RGB."""
    pixel_size: float | None = None
    """In metres, to which the photos are resampled."""
    resampling: list[str] = Field(default_factory=list)

    def parts(self) -> list[str | Table]:
        found = [
            f"{'Error' if f.is_error else 'Warning'}: {f.text()}\n" for f in (*self.errors, *self.warnings)
        ]
        errors, warnings = (sum(f.count for f in kind) for kind in (self.errors, self.warnings))
        unused = [
            f"{len(files)} × {reason}: {files[0]}{', …' * (len(files) > 1)}"
            for reason, files in self.unused_by_reason().items()
        ]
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
            "Unused": unused[:REASONS] + ["others, which the page lists"] * (len(unused) > REASONS)
            or ["nothing"],
            "Page": [self.page],
        }
        text = (
            f"{'' if n else title + ':':8}{line}"
            for title, own in lines.items()
            for n, line in enumerate(own)
        )
        return [*found, *self._class_table(), "\n".join(text)]

    def _class_table(self) -> list[str | Table]:
        """Each class's images by split. Of very many classes, it has the rarest."""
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


def check(context: Context, source: str | Path, options: SourceOptions = AS_FOUND) -> CheckResult:
    """Reads the source as `ingest` would, and stores only the page."""
    workspace = context.workspace
    folder = workspace.root / "checks" / source_name(str(source))
    with open_source(workspace, str(source)) as opened:
        parallel_map = context.file_executor(Files.labelled(opened.folder), [opened.folder]).map
        with waiting("Finding the images and their labels"):
            listed = list_source(
                opened.folder, parallel_map, options.format, options.selection, options.dataset_yaml
            )
        classes, samples = listed.listing.classes, listed.listing.samples
        with waiting(f"Reading {len(samples):,} images"):
            packed: list[Packed] = parallel_map(
                partial(inspect, classes=len(classes)), list(cut_into_shards(samples))
            )
        summaries = [summary for result in packed for summary in result.summaries]
        listed, twins, splits, _ = with_drafts_in_training(workspace, listed, summaries)
        for part in packed:
            part.summaries = [
                replace(s, split=splits[s.split, s.id]) for s in part.summaries if (s.split, s.id) in splits
            ]
        summaries = [summary for result in packed for summary in result.summaries]
        palette, levels = (
            listed.listing.palette or distinct_colours(len(classes)),
            data_levels(listed, summaries),
        )
        by_id, chosen = (
            {(sample.split, sample.id): sample for sample in listed.listing.samples},
            _choose(summaries),
        )
        preview = partial(_preview, palette=palette, levels=levels)
        pictures = parallel_map(preview, [by_id[s.split, s.id] for s in chosen])
        shown_twins = twins[:: max(1, len(twins) // PAIRS)][:PAIRS]
        twin_pictures = parallel_map(partial(_side_by_side, levels=levels), shown_twins)
    found, pixels = findings(listed, packed, opened.shown, twins), class_pixels(summaries)
    images = class_images(summaries)
    result = CheckResult(
        source=opened.shown(str(listed.root)),
        format=listed.format,
        splits=Counter(summary.split for summary in summaries),
        classes=[
            ClassCount(
                name=name,
                pixels=pixels[index],
                images=sum(counts[index] for counts in images.values()),
                splits={split: counts[index] for split, counts in images.items()},
            )
            for index, name in enumerate(classes)
        ],
        errors=[finding for finding in found if finding.is_error],
        warnings=[finding for finding in found if not finding.is_error],
        page=str(workspace.stored(folder / "check.html")),
        files=listed.inventory.read,
        unused=[
            Unused(file=opened.shown(str(path)), reason=opened.shown(why))
            for path, why in listed.inventory.unused.items()
        ],
        split_origins=_split_origins(listed),
        pairing=listed.inventory.pairing,
        levels=None if levels.bands else levels.deep,
        bands=len(levels.bands.used) if levels.bands else usual_count([s.bands for s in summaries]),
        band_choice=_band_choice(levels),
        pixel_size=levels.pixel_size,
        resampling=_resampling(levels, list(pixel_sizes(listed, summaries).values())),
        near_duplicates=[(opened.shown(str(a.image)), opened.shown(str(b.image))) for a, b, _ in twins],
    )
    page = render(
        "check.html",
        name=folder.name,
        result=result,
        palette=palette,
        pixels=pixels.total(),
        examples=list(zip(chosen, pictures, strict=True)),
        twins=list(zip(shown_twins, twin_pictures, strict=True)),
    )
    with replacing_report(folder) as partial_folder:
        (partial_folder / "check.html").write_text(page, encoding="utf-8")
    workspace.publish(folder)
    return result


def _band_choice(levels: Levels) -> list[str]:
    if (bands := levels.bands) is None:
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
    ends, usual = [length_text(min(sizes)), length_text(max(sizes))], length_text(levels.pixel_size)
    return [usual if ends[0] == ends[1] else f"{ends[0]} to {ends[1]}, resampled to {usual}"]


def _choose(summaries: list[Summary]) -> list[Summary]:
    """Images that show as many classes as they can between them, then some from all over the source."""
    chosen: list[Summary] = []
    unseen = set(class_pixels(summaries))
    while unseen and len(chosen) < PICTURES // 2:
        chosen.append(max(summaries, key=lambda summary: len(unseen & summary.pixels.keys())))
        unseen -= chosen[-1].pixels.keys()
    others, room = [summary for summary in summaries if summary not in chosen], PICTURES - len(chosen)
    return chosen + others[:: max(1, len(others) // room)][:room]


def _split_origins(listed: Listed) -> dict[str, str]:
    origins: dict[str, Counter[str]] = defaultdict(Counter)
    made = {
        "val": f"about {listed.validation:.0%} of train, drawn because no folder or list is named val",
        BUFFER: "the tiles between train and val, which overlap both",
    }
    for sample in listed.listing.samples:
        origin = made.get(sample.split) if listed.validation else None
        origins[sample.split][origin or sample.origin or "the images that nothing puts elsewhere"] += 1
    return {
        split: plain_text(", ".join(text for text, _ in own.most_common(3)))
        + f", and {len(own) - 3} more" * (len(own) > 3)
        for split, own in origins.items()
    }


def _shown(raster: Raster, levels: Levels) -> Image.Image:
    """A photo with other bands is an error, and the page still shows it."""
    try:
        return to_rgb(raster, levels)
    except OtherBandsError:
        return to_rgb(raster, Levels(deep=levels.deep))


def _preview(sample: Sample, palette: list[Colour], levels: Levels) -> Image.Image:
    problems: list[Problem] = []
    if (decoded := decode_sample(sample, problems)) is None:  # it has changed since it was read
        raise problems[0]
    labels, photo = shrunk(decoded.labels), _shown(decoded.raster, levels)
    return overlay(
        photo.resize((labels.shape[1], labels.shape[0]), Image.Resampling.BILINEAR), labels, palette
    )


def _side_by_side(twins: Twins, levels: Levels) -> Image.Image:
    photos = [
        _shown(open_raster(s.image, s.read_image(s.image)), levels) for s in (twins.first, twins.second)
    ]
    photos = [ImageOps.contain(photo, (PAIR_SIDE, PAIR_SIDE), Image.Resampling.BILINEAR) for photo in photos]
    both = Image.new("RGB", (2 * PAIR_SIDE + 4, max(photo.height for photo in photos)), "white")
    for place, photo in enumerate(photos):
        both.paste(photo, (place * (PAIR_SIDE + 4), 0))
    return both
