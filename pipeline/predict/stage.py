"""The prediction stage: photos become index PNGs, and rasters GeoTIFFs. Repeating it resumes."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.models.images.pixel_sizes import length_text
from scenelab.models.inference.calibration import STEP
from scenelab.models.inference.familiarity import exposure_and_focus
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.model import Model
from scenelab.models.ops.operators import kernel_warnings
from scenelab.models.photos import photo_doubts, to_picture
from scenelab.models.saved.documents import CARD_FILE, WEIGHTS_FILE
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.draft_records import DraftRecord, mark_labels
from scenelab.pipeline.data.pictures import confidence_levels, overlay
from scenelab.pipeline.data.prediction_files import (
    CONFIDENCE,
    GEOTIFF,
    LABELS,
    OVERLAYS,
    Job,
    Note,
    Photo,
    Remarks,
    Trust,
    label_picture,
    plan,
    read_labels,
    short_digest,
    write,
)
from scenelab.pipeline.data.sample_reading import photo_digest
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.formats.decoding import decoding, open_raster
from scenelab.pipeline.formats.problems import Doubt, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.predict.drafts.base import Draft, DraftFormat
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.predict.inputs import find_photos
from scenelab.pipeline.predict.output_folder import (
    OBJECTS_FILE,
    PHOTOS_FILE,
    OutputFolder,
    remove_superseded,
)
from scenelab.pipeline.predict.rasters import (
    label_by_windows,
    scale_remarks,
    side_file_state,
    with_kinds_of_files,
    with_pixel_size,
    without_no_data,
    write_geotiff,
)
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.storage.workspace import Workspace, writable_folder
from scenelab.pipeline.tracking.model_lookup import find_model

log = logging.getLogger(__name__)

MOST_IN_TURN = 8  # on CPUs, so few photos get all threads each, and more get one thread each

Outcome = tuple[str, list[Problem]]
"""A photo's address, with why it cannot be labelled or with the doubts about its labels."""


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
    specks: dict[str, int] = Field(default_factory=dict)
    """How many of them it marks as specks."""

    def parts(self) -> list[str | Table]:
        earlier = f" ({self.already_done} were done before)" if self.already_done else ""
        lines = [f"Photos: {self.images}{earlier}", f"Labels: {self.out}"]
        if reasons := Counter(trust.unfamiliar for trust in self.trust.values() if trust.unfamiliar):
            listed = ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
            lines.append(f"Unlike the training photos: {listed}. See {PHOTOS_FILE}")
        if self.objects is not None:
            specks = {name: f" (specks among them: {count:,})" for name, count in self.specks.items()}
            counts = ", ".join(f"{name} {n:,}{specks.get(name, '')}" for name, n in self.objects.items())
            lines.append(f"Objects: {counts or 'none'}. See {OBJECTS_FILE}")
        return ["\n".join(lines + [f"Drafts: {self.drafts} (model-labelled)"] * bool(self.drafts))]


@dataclass(frozen=True)
class PredictOptions:
    crf: bool = True
    views: Views = SINGLE_PASS
    overlays: bool = False
    clear: str | None = None
    """The class that overlays leave unpainted."""
    confidence: bool = False
    format: DraftFormat | None = None
    """Of drafts for a labelling tool."""
    objects: bool = False
    least_area: int | None = None
    pixel_size: float | None = None
    """In metres. It overrides the photos' own."""


def predict(
    context: Context,
    model: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    options: PredictOptions,
) -> PredictResult:
    """Labels every readable photo, and then raises for any other."""
    workspace = context.workspace
    format, clear, objects = options.format, options.clear, options.objects
    if is_uri(str(out)):
        raise InputError("--out", "it cannot be a URI.", "give a folder.")
    out, model_folder = writable_folder(out, "--out"), find_model(workspace, model)
    with ExitStack() as stack:
        photos = find_photos(workspace, list(map(str, inputs)), stack)
        loaded = Model.load(model_folder, options.crf, options.views)
        photos = [
            with_pixel_size(photo, options.pixel_size)
            for photo in with_kinds_of_files(photos, loaded.card.levels)
        ]
        if format and (large := [photo.address for photo in photos if photo.is_large]):
            raise InputError(large[0], "it is too large for a labelling tool.", "leave --format out.")
        if clear is not None and clear not in loaded.classes:
            raise InputError(
                "--clear", f"there is no class {clear!r}.", f"choose from {', '.join(loaded.classes)}."
            )
        folder = OutputFolder.checked(out, loaded.classes, loaded.card.palette)
        drafts = format and Drafts.checked(
            workspace, out, format, loaded.classes, loaded.card.palette, loaded.card
        )
        kinds, earlier = (
            [LABELS, *[OVERLAYS] * options.overlays, *[CONFIDENCE] * options.confidence],
            folder.outputs(),
        )
        pending, done = plan(photos, out, kinds, _settings(loaded, model_folder, clear), earlier)
        _warn_of_renamed(pending)
        task = _Task(loaded.classes.index(clear) if clear else None)
        outcomes: dict[str, list[Problem]] = {}
        folder.withdraw(pending)
        try:
            with closing(_label_all(context, loaded, task, pending, out)) as results:
                for address, found in context.counted("Labelling", results, len(pending)):
                    outcomes[address] = found
        finally:  # also after an interruption
            made = [job for job in pending if _succeeded(outcomes.get(job.photo.address))]
            labelled = sorted([*done, *made], key=lambda job: job.photo.address)
            remove_superseded(earlier, labelled)
            with waiting("Measuring the objects" if objects else "Writing the tables"):
                regions = folder.describe(labelled, objects, options.least_area)
        remarks = {job.photo.address: Remarks.read(job.outputs[LABELS]) for job in labelled}
        _record(workspace, [remarks[job.photo.address] for job in made])
        reported = [problem for found in outcomes.values() for problem in found]
        warnings = _warn_of_doubts([problem for problem in reported if isinstance(problem, Doubt)])
        if drafts and labelled:
            has_void = any(remark.has_void for remark in remarks.values())
            with waiting("Writing the drafts"):
                drafts.write((_draft(job, out, loaded) for job in labelled), has_void)
        if problems := [problem for problem in reported if not isinstance(problem, Doubt)]:
            raise _refusal(problems, len(photos))
    rows = [row for address in remarks for row in regions[address]] if objects else []
    outputs = {job.photo.address: files.plain_text(str(job.outputs[LABELS])) for job in (*done, *pending)}
    return PredictResult(
        out=str(out),
        images=len(photos),
        already_done=len(done),
        outputs=outputs,
        classes=loaded.classes,
        warnings=[*warnings, *kernel_warnings],
        trust={address: remark.trust() for address, remark in remarks.items()},
        drafts=str(drafts.folder) if drafts else None,
        geotiffs={
            job.photo.address: str(path)
            for job in labelled
            if (path := job.outputs.get(GEOTIFF, job.outputs[LABELS])).suffix == ".tif"
        },
        objects=folder.count(rows) if objects else None,
        specks=folder.count(rows, only_specks=True),
    )


def _settings(model: Model, folder: Path, clear: str | None) -> Callable[[Photo], str]:
    """Returns a function that digests all that a photo's outputs depend on, apart from its bytes."""
    stored = [short_digest((folder / name).read_bytes()) for name in (CARD_FILE, WEIGHTS_FILE)]
    shared = [*stored, code_version(), model.network.crf is None, model.views.ending(), clear]
    return lambda photo: short_digest(
        repr([*shared, photo.pixel_size, photo.pixel_aspect, side_file_state(photo)]).encode()
    )


@dataclass(frozen=True)
class _Task:
    clear: int | None = None

    def __call__(self, model: Model, job: Job) -> Outcome:
        address = job.photo.address
        try:
            doubts = (
                label_by_windows(model, job, self.clear) if job.photo.is_large else self._label(model, job)
            )
        except Problem as problem:
            return address, [problem]
        if not job.photo.pixel_size and (usual := model.card.pixel_size):
            doubts.append(
                f"it states no pixel size, so {length_text(usual)} is assumed. Give it with --pixel-size."
            )
        fix = "give photos as the model's own were saved."
        return address, [Doubt(address, cause, fix) for cause in doubts]

    def _label(self, model: Model, job: Job) -> list[str]:
        """Labels a photo that fits in memory, and returns the doubts about it."""
        content, palette = files.read_bytes(job.photo.path), model.card.palette
        raster = open_raster(job.photo.path, content)
        with decoding(job.photo.path):
            picture = replace(to_picture(raster, model.card.levels), pixel_size=job.photo.pixel_size)
            photo, doubts = picture.shown(), photo_doubts(raster, model.card.levels)
            model.scale_for(picture)  # so that a refusal names the file
        result = model.label(
            picture, with_confidence=True, confidence_step=1 if CONFIDENCE in job.outputs else STEP
        )
        assert result.confidence is not None
        labels, note = without_no_data(result.labels, raster), Note.of(job.photo, content, job.settings)
        has_data = labels != VOID
        remarks = scale_remarks(model.card, picture, job.photo.pixel_aspect)
        remarks.has_void = not has_data.all()
        remarks.mark = mark_labels(photo_digest(raster), labels, model.classes)
        sampled = result.confidence[::STEP, ::STEP] if CONFIDENCE in job.outputs else result.confidence
        if (counted := sampled[has_data[::STEP, ::STEP]]).size:
            remarks.confidence = round(float(counted.mean()), 4)
        if (known := model.card.training_photos) and result.features is not None:
            distance, remarks.unfamiliar = known.distance(
                result.features, exposure_and_focus(np.asarray(photo))
            )
            remarks.distance = round(distance, 2)
        if OVERLAYS in job.outputs:
            write(overlay(photo, labels, palette, self.clear), job.outputs[OVERLAYS], note)
        if CONFIDENCE in job.outputs:
            levels = confidence_levels(result.confidence) * has_data
            write(Image.fromarray(levels), job.outputs[CONFIDENCE], note)
        if GEOTIFF in job.outputs:
            write_geotiff(labels, job.photo.path, job.outputs[GEOTIFF], palette, note)
        write(label_picture(labels, palette), job.outputs[LABELS], note, remarks)
        return doubts


def _label_all(
    context: Context, model: Model, task: _Task, jobs: list[Job], out: Path
) -> Generator[Outcome, None, None]:
    photos = Files([job.photo.path for job in jobs], for_network=True)
    executor = context.file_executor(photos, [out, *{path.parent for path in photos.paths}])
    if executor.is_local and not executor.on_gpus and len(jobs) <= MOST_IN_TURN:
        yield from (task(model, job) for job in jobs)
    else:
        yield from executor.map_with_model(model, task, jobs)


def _warn_of_renamed(jobs: list[Job]) -> None:
    renamed = [job for job in jobs if job.outputs[LABELS].stem != job.photo.name.name]
    for job in renamed[:5]:
        log.warning("The name is taken, so %s is labelled in %s", job.photo.address, job.outputs[LABELS].name)
    if len(renamed) > 5:
        log.warning("So are %d more. With --json, each photo is listed with its file", len(renamed) - 5)


def _warn_of_doubts(doubts: list[Doubt]) -> list[str]:
    warnings = sorted(f"{doubt.subject}: {doubt.cause}" for doubt in doubts)
    for warning in warnings[:5]:
        log.warning("%s", warning)
    if len(warnings) > 5:
        log.warning("There are %d more such warnings, which --json lists", len(warnings) - 5)
    return warnings


def _succeeded(problems: list[Problem] | None) -> bool:
    """`problems` is None for a photo whose turn has not come."""
    return problems is not None and all(isinstance(problem, Doubt) for problem in problems)


def _record(workspace: Workspace, remarks: list[Remarks]) -> None:
    """Lets the workspace know these labels even after another program has saved them without their notes."""
    with suppress(OSError):  # predicting needs no workspace that can be written to, and it starts none
        if remarks and workspace.names("datasets"):
            DraftRecord(marks=[remark.mark for remark in remarks if remark.mark], files={}).keep_in(workspace)


def _draft(job: Job, out: Path, model: Model) -> Draft:
    """From the index PNG, so that a photo that was labelled before needs no pass."""
    labels = read_labels(path := job.outputs[LABELS])
    name = files.plain_text(path.relative_to(out).with_suffix("").as_posix())
    return Draft(name, files.read_bytes(job.photo.path), job.photo.path.suffix, labels, model.card.levels)


def _refusal(problems: list[Problem], photos: int) -> InputError:
    first, *others = sorted(problems, key=lambda problem: problem.subject)
    more = (
        f"\nOther bad files ({len(others)}):" + "".join(f"\n  {p.subject}" for p in others[:5])
        if others
        else ""
    )
    rest = f"\nThe other photos ({photos - len(problems)}) are labelled." if photos > len(problems) else ""
    return InputError(first.subject, first.cause, first.fix + more + rest)
