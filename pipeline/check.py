"""The check stage: every problem of a source in one pass, and a page of its masks over their images."""

from collections import Counter
from functools import partial
from pathlib import Path

from PIL import Image
from pydantic import BaseModel

from scenelab.models.labels import Colour
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.task_pool import reading_map
from scenelab.pipeline.data.findings import Finding, class_pixels, findings
from scenelab.pipeline.data.pictures import overlay, shrunk
from scenelab.pipeline.data.sharding import Packed, Summary, cut_into_shards, inspect
from scenelab.pipeline.fetch.sources import open_source, source_name
from scenelab.pipeline.formats.base import EVERYTHING, Sample, Selection
from scenelab.pipeline.formats.decoding import open_photo
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import list_source
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.reports.pages import render, replacing
from scenelab.pipeline.reports.result import Result, split_sizes
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.workspace import Workspace

PICTURES = 24


class ClassCount(BaseModel):
    name: str
    pixels: int
    images: int


class CheckResult(Result):
    source: str
    format: str
    splits: dict[str, int]
    """Their good images."""
    classes: list[ClassCount]
    errors: list[Finding]
    warnings: list[Finding]
    page: str

    def parts(self) -> list[str | Table]:
        found = [
            f"{'Error' if f.is_error else 'Warning'}: {f.text()}\n" for f in (*self.errors, *self.warnings)
        ]
        errors, warnings = (sum(f.count for f in kind) for kind in (self.errors, self.warnings))
        return [
            *found,
            f"Layout: {self.format}, {len(self.classes)} classes\n"
            f"Good:   {split_sizes(self.splits) or 'no images'}\n"
            f"Found:  errors {errors}, warnings {warnings}\n"
            f"Page:   {self.page}",
        ]


def check(
    workspace: Workspace,
    source: str | Path,
    format: str | None = None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
    engine: Engine = "auto",
) -> CheckResult:
    """Reads the source as `ingest` would, and stores only the page."""
    folder = workspace.root / "checks" / source_name(str(source))
    with open_source(workspace, str(source)) as opened:
        parallel_map = reading_map(workspace, opened.folder, engine)
        with waiting("Finding the images and their labels"):
            listed = list_source(opened.folder, parallel_map, format, selection, dataset_yaml)
        classes, samples = listed.listing.classes, listed.listing.samples
        with waiting(f"Reading {len(samples):,} images"):
            packed: list[Packed] = parallel_map(
                partial(inspect, classes=len(classes)), list(cut_into_shards(samples))
            )
        summaries = [summary for result in packed for summary in result.summaries]
        palette = listed.listing.palette or distinct_colours(len(classes))
        by_id, chosen = {(sample.split, sample.id): sample for sample in samples}, _choose(summaries)
        pictures = parallel_map(partial(_preview, palette=palette), [by_id[s.split, s.id] for s in chosen])
    found, pixels = findings(listed, packed, opened.shown), class_pixels(summaries)
    images = Counter(index for summary in summaries for index in summary.pixels)
    result = CheckResult(
        source=opened.shown(str(listed.root)),
        format=listed.format,
        splits=Counter(summary.split for summary in summaries),
        classes=[ClassCount(name=name, pixels=pixels[i], images=images[i]) for i, name in enumerate(classes)],
        errors=[finding for finding in found if finding.is_error],
        warnings=[finding for finding in found if not finding.is_error],
        page=str(workspace.stored(folder / "check.html")),
    )
    page = render(
        "check.html",
        name=folder.name,
        result=result,
        palette=palette,
        pixels=pixels.total(),
        examples=list(zip(chosen, pictures, strict=True)),
    )
    with replacing(folder) as partial_folder:
        (partial_folder / "check.html").write_text(page, encoding="utf-8")
    workspace.publish(folder)
    return result


def _choose(summaries: list[Summary]) -> list[Summary]:
    """Images that show as many classes as they can between them, then some from all over the source."""
    chosen: list[Summary] = []
    unseen = set(class_pixels(summaries))
    while unseen and len(chosen) < PICTURES // 2:
        chosen.append(max(summaries, key=lambda summary: len(unseen & summary.pixels.keys())))
        unseen -= chosen[-1].pixels.keys()
    others, room = [summary for summary in summaries if summary not in chosen], PICTURES - len(chosen)
    return chosen + others[:: max(1, len(others) // room)][:room]


def _preview(sample: Sample, palette: list[Colour]) -> Image.Image:
    labels = shrunk(sample.read_label(sample.label))
    photo = open_photo(sample.image, sample.read_image(sample.image))
    return overlay(
        photo.resize((labels.shape[1], labels.shape[0]), Image.Resampling.BILINEAR), labels, palette
    )
