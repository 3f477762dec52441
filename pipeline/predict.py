"""The prediction stage: photos become index PNGs, and rasters GeoTIFFs. Repeating it resumes."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field

from scenelab.models.calibration import STEP
from scenelab.models.errors import InputError
from scenelab.models.familiarity import exposure_and_focus
from scenelab.models.model import Model
from scenelab.models.operators import kernel_warnings
from scenelab.models.photos import photo_doubts, to_picture
from scenelab.models.pixel_sizes import length_text
from scenelab.models.stored import CARD_FILE, WEIGHTS_FILE, write_whole
from scenelab.models.views import SINGLE_PASS, Views
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import engine_for_model, labels_on_cpus, map_with_model
from scenelab.pipeline.compute.engine import are_many_files
from scenelab.pipeline.compute.nodes import is_seen_everywhere
from scenelab.pipeline.data.pictures import confidence_levels, overlay
from scenelab.pipeline.data.prediction_files import (
    CONFIDENCE,
    GEOTIFF,
    LABELS,
    OVERLAYS,
    Job,
    Note,
    Trust,
    label_picture,
    plan,
    short_digest,
    write,
)
from scenelab.pipeline.drafts.base import Draft, DraftFormat
from scenelab.pipeline.drafts.folder import Drafts
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.formats.decoding import decoding, open_raster
from scenelab.pipeline.formats.problems import Doubt, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.predicting.objects import OBJECT_COLUMNS, object_rows, own_pixel_size
from scenelab.pipeline.predicting.rasters import label_by_windows, with_kinds_of_files, write_geotiff
from scenelab.pipeline.recipe import Device, Engine
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.unlabelled_photos import find_photos
from scenelab.pipeline.workspace import Workspace, writable_folder

log = logging.getLogger(__name__)

MOST_WITHOUT_RAY = 200  # even with a cluster at hand, these are done before its actors have started
MOST_IN_TURN = 8  # on CPUs, so few photos get all threads each, and more get one thread each
LEGEND_FILE, PHOTOS_FILE = "predicted-classes.csv", "predicted-photos.csv"
OBJECTS_FILE = "predicted-objects.csv"


class PredictResult(Result):
    out: str
    images: int
    already_done: int
    outputs: dict[str, str]
    """Each photo's index PNG, or the TIFF of one that was labelled by windows."""
    classes: list[str]
    warnings: list[str] = Field(default_factory=list)
    """Of the photos that were labelled now, and whose levels or bands are unlike the training photos'."""
    trust: dict[str, Trust] = Field(default_factory=dict)
    """Of each photo."""
    drafts: str | None = None
    """The folder for a labelling tool."""
    geotiffs: dict[str, str] = Field(default_factory=dict)
    """Of each photo that has one."""
    objects: dict[str, int] | None = None
    """How many regions of each class the table lists for these photos."""

    def parts(self) -> list[str | Table]:
        earlier = f" ({self.already_done} were done before)" if self.already_done else ""
        lines = [f"Photos: {self.images}{earlier}", f"Labels: {self.out}"]
        if reasons := Counter(trust.unfamiliar for trust in self.trust.values() if trust.unfamiliar):
            listed = ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
            lines.append(f"Unlike the training photos: {listed}. See {PHOTOS_FILE}")
        if self.objects is not None:
            counts = ", ".join(f"{name} {count:,}" for name, count in self.objects.items())
            lines.append(f"Objects: {counts or 'none'}. See {OBJECTS_FILE}")
        return ["\n".join(lines + [f"Drafts: {self.drafts} (model-labelled)"] * bool(self.drafts))]


def predict(
    workspace: Workspace,
    model: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    overlays: bool = False,
    confidence: bool = False,
    crf: bool = True,
    workers: int | None = None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
    views: Views = SINGLE_PASS,
    engine: Engine = "auto",
    device: Device = "auto",
    format: DraftFormat | None = None,
    objects: bool = False,
    least_area: int | None = None,
    pixel_size: float | None = None,
    clear: str | None = None,
) -> PredictResult:
    """Labels every readable photo, and then raises for any other. With a `format`, it also writes drafts.

    `pixel_size`, in metres, overrides the photos' own. Overlays leave the class `clear` unpainted.
    """
    if is_uri(str(out)):
        raise InputError("--out", "it cannot be a URI.", "give a folder.")
    out, folder = writable_folder(out, "--out"), find_model(workspace, model)
    with ExitStack() as stack:
        photos = find_photos(workspace, list(map(str, inputs)), stack)
        loaded = Model.load(folder, crf, views)
        photos = with_kinds_of_files(photos, loaded.card.levels)
        if format and (large := [photo.address for photo in photos if photo.is_large]):
            raise InputError(large[0], "it is too large for a labelling tool.", "leave --format out.")
        if clear is not None and clear not in loaded.classes:
            raise InputError(
                "--clear", f"there is no class {clear!r}.", f"choose from {', '.join(loaded.classes)}."
            )
        legend = _legend(loaded, out / LEGEND_FILE)
        drafts = format and Drafts.checked(
            workspace, out, format, loaded.classes, loaded.card.palette, loaded.card.dataset
        )
        parts = [(folder / name).read_bytes() for name in (CARD_FILE, WEIGHTS_FILE)]
        parts += [bytes([loaded.network.crf is None]), views.ending().encode()]
        parts += [repr(option).encode() for option in (pixel_size, clear) if option]
        task = _Task(
            short_digest(b"".join(parts)), pixel_size, loaded.classes.index(clear) if clear else None
        )
        kinds = [LABELS, *[OVERLAYS] * overlays, *[CONFIDENCE] * confidence]
        pending, done = plan(photos, out, kinds, task.model)
        _warn_of_renamed(pending)
        problems, doubts = list[Problem](), list[Problem]()
        for count, found in enumerate(
            _label_all(workspace, loaded, task, pending, out, workers, engine, device), 1
        ):
            for problem in found:
                (doubts if isinstance(problem, Doubt) else problems).append(problem)
            on_image(count, len(pending))
        warnings = sorted(f"{doubt.subject}: {doubt.cause}" for doubt in doubts)
        for warning in warnings[:5]:
            log.warning("%s", warning)
        if len(warnings) > 5:
            log.warning("There are %d more such warnings, which --json lists", len(warnings) - 5)
        failed = {problem.subject for problem in problems}
        labelled = [job for job in (*done, *pending) if str(job.photo.path) not in failed]
        labelled.sort(key=lambda job: job.photo.address)
        trust = {job.photo.address: Trust.read(job.outputs[LABELS]) for job in labelled}
        if labelled:
            (out / LEGEND_FILE).write_bytes(legend)
            rows: list[list[Cell]] = [
                [photo, t.confidence, t.distance, t.unfamiliar] for photo, t in trust.items()
            ]
            _update_table(out / PHOTOS_FILE, ("photo", "confidence", "distance", "unfamiliar"), rows, trust)
        counts = None
        if objects:
            with waiting("Measuring the objects"):
                rows = [
                    row for job in labelled for row in object_rows(job, loaded.card, pixel_size, least_area)
                ]
            _update_table(out / OBJECTS_FILE, OBJECT_COLUMNS, rows, trust)
            counts = Counter(str(row[1]) for row in rows)
        if drafts and labelled:
            with waiting("Writing the drafts"):
                drafts.write(_draft(job, out, loaded) for job in labelled)
        if problems:
            raise _refusal(problems, len(photos))
    outputs = {job.photo.address: files.plain_text(str(job.outputs[LABELS])) for job in (*done, *pending)}
    return PredictResult(
        out=str(out),
        images=len(photos),
        already_done=len(done),
        outputs=outputs,
        classes=loaded.classes,
        warnings=[*warnings, *kernel_warnings],
        trust=trust,
        drafts=str(drafts.folder) if drafts else None,
        geotiffs={
            job.photo.address: str(path)
            for job in labelled
            if (path := job.outputs.get(GEOTIFF, job.outputs[LABELS])).suffix == ".tif"
        },
        objects=counts,
    )


@dataclass(frozen=True)
class _Task:
    model: str
    """Its digest."""
    pixel_size: float | None = None
    clear: int | None = None

    def __call__(self, model: Model, job: Job) -> list[Problem]:
        """Why the photo cannot be labelled, or the doubts about its labels."""
        pixel_size = self.pixel_size or own_pixel_size(job.photo.path)
        try:
            if job.photo.is_large:
                doubts = label_by_windows(
                    model, job, Note.of_file(job.photo, self.model), pixel_size, self.clear
                )
            else:
                doubts = self._label_whole(model, job, pixel_size)
        except Problem as problem:
            return [problem]
        if not pixel_size and (usual := model.card.pixel_size):
            doubts.append(
                f"it states no pixel size, so {length_text(usual)} is assumed. Give it with --pixel-size."
            )
        return [
            Doubt(job.photo.address, cause, "give photos as the model's own were saved.") for cause in doubts
        ]

    def _label_whole(self, model: Model, job: Job, pixel_size: float | None) -> list[str]:
        content, palette = files.read_bytes(job.photo.path), model.card.palette
        raster = open_raster(job.photo.path, content)
        with decoding(job.photo.path):
            picture = replace(to_picture(raster, model.card.levels), pixel_size=pixel_size)
            photo, doubts = picture.shown(), photo_doubts(raster, model.card.levels)
            model.scale_for(picture)  # so that a refusal names the file
        result = model.label(
            picture, with_confidence=True, confidence_step=1 if CONFIDENCE in job.outputs else STEP
        )
        assert result.confidence is not None
        note, counted = Note.of(job.photo, content, self.model), STEP if CONFIDENCE in job.outputs else 1
        trust = Trust(confidence=round(float(result.confidence[::counted, ::counted].mean()), 4))
        if (known := model.card.training_photos) and result.features is not None:
            distance, trust.unfamiliar = known.distance(
                result.features, exposure_and_focus(np.asarray(photo))
            )
            trust.distance = round(distance, 2)
        if OVERLAYS in job.outputs:
            write(overlay(photo, result.labels, palette, self.clear), job.outputs[OVERLAYS], note)
        if CONFIDENCE in job.outputs:
            write(Image.fromarray(confidence_levels(result.confidence)), job.outputs[CONFIDENCE], note)
        if GEOTIFF in job.outputs:
            write_geotiff(result.labels, raster, job.photo.path, job.outputs[GEOTIFF], palette, note)
        write(label_picture(result.labels, palette), job.outputs[LABELS], note, trust)
        return doubts


def _label_all(
    workspace: Workspace,
    model: Model,
    task: _Task,
    jobs: list[Job],
    out: Path,
    workers: int | None,
    engine: Engine,
    device: Device,
) -> Iterable[list[Problem]]:
    if engine == "auto" and not workers and len(jobs) <= MOST_WITHOUT_RAY:
        engine = "local"
    if (
        jobs
        and engine_for_model(engine, workers, lambda: are_many_files(job.photo.path for job in jobs)) == "ray"
    ):
        out.mkdir(parents=True, exist_ok=True)
        if is_seen_everywhere(workspace, [out, *{job.photo.path.parent for job in jobs}]):
            return map_with_model(model, task, jobs, workers, "ray", labels_on_cpus(device, "ray"))
        log.warning("Other nodes may not see the photos or --out, so this one labels them alone")
    if not (on_cpus := labels_on_cpus(device, "local")) or len(jobs) > MOST_IN_TURN:
        return map_with_model(model, task, jobs, None, "local", on_cpus)
    return (task(model, job) for job in jobs)


def _warn_of_renamed(jobs: list[Job]) -> None:
    renamed = [job for job in jobs if job.outputs[LABELS].stem != job.photo.name.name]
    for job in renamed[:5]:
        log.warning("The name is taken, so %s is labelled in %s", job.photo.address, job.outputs[LABELS].name)
    if len(renamed) > 5:
        log.warning("So are %d more. With --json, each photo is listed with its file", len(renamed) - 5)


def _update_table(path: Path, header: Sequence[str], rows: list[list[Cell]], photos: Container[str]) -> None:
    """It keeps the rows that earlier commands wrote for other `photos`."""
    kept = list(csv.reader(io.StringIO(files.read_text(path))))[1:] if path.exists() else []
    earlier = [list[Cell](row) for row in kept if row and row[0] not in photos]
    write_whole(path, Table(header, [earlier, rows]).csv().encode())


def _draft(job: Job, out: Path, model: Model) -> Draft:
    """From the index PNG, so that a photo that was labelled before needs no pass."""
    labels = np.asarray(Image.open(path := job.outputs[LABELS])).astype(np.int16)
    name = files.plain_text(path.relative_to(out).with_suffix("").as_posix())
    return Draft(name, files.read_bytes(job.photo.path), job.photo.path.suffix, labels, model.card.levels)


def _legend(model: Model, path: Path) -> bytes:
    rows: list[list[Cell]] = [
        [i, name, *colour]
        for i, (name, colour) in enumerate(zip(model.classes, model.card.palette, strict=True))
    ]
    content = Table(["index", "name", "r", "g", "b"], [rows]).csv().encode()
    if path.exists() and files.read_bytes(path) != content:
        raise InputError(
            path, "the labels here have other classes.", "choose another --out, or empty this one."
        )
    return content


def _refusal(problems: list[Problem], photos: int) -> InputError:
    first, *others = sorted(problems, key=lambda problem: problem.subject)
    more = (
        f"\nOther bad files ({len(others)}):" + "".join(f"\n  {p.subject}" for p in others[:5])
        if others
        else ""
    )
    rest = f"\nThe other photos ({photos - len(problems)}) are labelled." if photos > len(problems) else ""
    return InputError(first.subject, first.cause, first.fix + more + rest)
