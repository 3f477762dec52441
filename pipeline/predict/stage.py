"""The prediction stage: photos become index PNGs, and rasters GeoTIFFs. Repeating it resumes."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import Field

from scenelab.models.errors import InputError
from scenelab.models.inference.verdicts import Inspection
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.model import Model
from scenelab.models.ops.operators import kernel_warnings
from scenelab.models.saved.documents import CARD_FILE
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.this_computer import memory_reused
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.draft_records import DraftRecord
from scenelab.pipeline.data.prediction_files import Remarks, Trust, read_labels, short_digest
from scenelab.pipeline.fetch.outline import Outline
from scenelab.pipeline.fetch.outline_tasks import OutlineExecutor
from scenelab.pipeline.formats.problems import Doubt, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.predict.bucket_output import open_output
from scenelab.pipeline.predict.drafts.base import Draft, DraftFormat
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.predict.inputs import PhotoFile, find_photos, for_model
from scenelab.pipeline.predict.labelling import Outcome, label_photo
from scenelab.pipeline.predict.output_folder import OBJECTS_FILE, PHOTOS_FILE, OutputFolder, Rows
from scenelab.pipeline.predict.plan import CONFIDENCE, GEOTIFF, LABELS, OVERLAYS, Job, plan, remove_superseded
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model, weights_digest

log = logging.getLogger(__name__)

MOST_IN_TURN = 8  # on CPUs, so few photos get all threads each, and more get one thread each
MOST_LISTED = 5  # warnings or bad files of one kind


class PredictResult(Result):
    out: str
    images: int
    already_done: int
    outputs: dict[str, str]
    """Each photo's index PNG, or the TIFF of a large one."""
    classes: list[str]
    warnings: list[str] = Field(default_factory=list)
    """Of newly labelled photos whose levels or bands are unlike the training photos'."""
    trust: dict[str, Trust] = Field(default_factory=dict)
    """Each photo's mean confidence, and its distance from the training photos."""
    drafts: str | None = None
    """The folder for a labelling tool."""
    geotiffs: dict[str, str] = Field(default_factory=dict)
    """The GeoTIFF of each photo that has one."""
    objects: dict[str, int] | None = None
    """How many regions of each class the table lists for these photos."""
    specks: dict[str, int] = Field(default_factory=dict)
    """How many of them it marks as specks."""
    passed_over: dict[str, str] = Field(default_factory=dict)
    """The files that are no photos, such as videos, each with the reason. Sidecars are not among them."""
    verdicts: dict[str, Inspection] = Field(default_factory=dict)
    """Each photo's verdict, score and objects, if the model has a threshold."""

    def parts(self) -> list[str | Table]:
        earlier = f" ({self.already_done} were done before)" if self.already_done else ""
        lines = [f"Photos: {self.images}{earlier}", f"Labels: {self.out}"]
        if self.passed_over:
            lines.append(f"Files passed over: {_first_names(list(self.passed_over))}")
        if reasons := Counter(trust.unfamiliar for trust in self.trust.values() if trust.unfamiliar):
            listed = ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
            lines.append(f"Unlike the training photos: {listed}. See {PHOTOS_FILE}")
        if self.verdicts:
            flagged = sum(found.verdict == "flagged" for found in self.verdicts.values())
            lines.append(f"Flagged: {flagged:,} of {len(self.verdicts):,}. See {PHOTOS_FILE}")
        if self.objects is not None:
            specks = {name: f" (specks among them: {count:,})" for name, count in self.specks.items()}
            counts = ", ".join(f"{name} {n:,}{specks.get(name, '')}" for name, n in self.objects.items())
            lines.append(f"Objects: {counts or 'none'}. See {OBJECTS_FILE}")
        if self.drafts:
            lines.append(f"Drafts: {self.drafts} (model-labelled)")
        return ["\n".join(lines)]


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

    def output_kinds(self) -> list[str]:
        wanted = {LABELS: True, OVERLAYS: self.overlays, CONFIDENCE: self.confidence}
        return [kind for kind, is_wanted in wanted.items() if is_wanted]


@dataclass(frozen=True)
class _Labelled:
    """The photos that have labels now, from this command or an earlier one."""

    jobs: list[Job]
    remarks: dict[str, Remarks]
    objects: dict[str, Rows]
    problems: list[Problem]
    """Of the photos that this command tried, with its doubts."""


def predict(
    context: Context,
    model: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    options: PredictOptions,
) -> PredictResult:
    """Labels every readable photo, and then raises for any other."""
    with ExitStack() as stack:
        target = stack.enter_context(open_output(context.workspace, str(out)))
        out = target.folder
        model_folder = find_model(context.workspace, model)
        found = find_photos(context.workspace, list(map(str, inputs)), stack, context.resources)
        loaded = Model.load(model_folder, options.crf, options.views)
        photos = [for_model(photo, loaded.card.levels, options.pixel_size) for photo in found.photos]
        _check_options(options, loaded, photos)
        if loaded.operating_point:
            options = replace(options, objects=True)
        elif loaded.card.operating_point:
            log.warning("There are no verdicts, as the threshold holds only for a single pass with the CRF")
        classes, palette = loaded.classes, loaded.card.palette
        folder = OutputFolder.checked(out, classes, palette)
        drafts = None
        if options.format:
            drafts = Drafts.checked(context.workspace, out, options.format, classes, palette, loaded.card)

        settings = _settings(loaded, model_folder, options.clear)
        pending, done = plan(photos, out, options.output_kinds(), settings, folder.outputs())
        _warn_of_renamed(pending)
        outcomes = _label_all(context, loaded, pending, found.outline, out, options.clear)
        labelled = _fill_folder(context, folder, pending, done, outcomes, options)
        warnings = _warn_of_doubts(labelled.problems)
        if drafts and labelled.jobs:
            _write_drafts(drafts, labelled, out, loaded)
        _refuse_bad_photos(labelled.problems, len(photos))

    labels = {job.photo.address: job.outputs[LABELS] for job in (*done, *pending)}
    maps = {job.photo.address: job.outputs.get(GEOTIFF, job.outputs[LABELS]) for job in labelled.jobs}
    rows = (
        [row for address in labelled.remarks for row in labelled.objects[address]] if options.objects else []
    )
    return PredictResult(
        out=target.address,
        images=len(photos),
        already_done=len(done),
        outputs={address: target.shown(str(path)) for address, path in labels.items()},
        classes=classes,
        warnings=[*warnings, *kernel_warnings],
        trust={address: remarks.trust() for address, remarks in labelled.remarks.items()},
        drafts=target.shown(str(drafts.folder)) if drafts else None,
        geotiffs={
            address: target.shown(str(path)) for address, path in maps.items() if path.suffix == ".tif"
        },
        objects=folder.count(rows) if options.objects else None,
        specks=folder.count(rows, only_specks=True),
        passed_over=found.passed_over,
        verdicts={address: r.inspection for address, r in labelled.remarks.items() if r.inspection},
    )


def _first_names(addresses: list[str]) -> str:
    names = ", ".join(Path(address).name for address in addresses[:MOST_LISTED])
    unlisted = len(addresses) - MOST_LISTED
    return f"{names} and {unlisted} more, which --json lists" if unlisted > 0 else names


def _check_options(options: PredictOptions, model: Model, photos: list[PhotoFile]) -> None:
    large = [photo.address for photo in photos if photo.is_large]
    if options.format and large:
        raise InputError(large[0], "it is too large for a labelling tool.", "leave --format out.")
    if options.clear is not None and options.clear not in model.classes:
        fix = f"choose from {', '.join(model.classes)}."
        raise InputError("--clear", f"there is no class {options.clear!r}.", fix)


def _settings(model: Model, folder: Path, clear: str | None) -> Callable[[PhotoFile], str]:
    """Returns a function that digests all that a photo's outputs depend on, apart from its bytes."""
    stored = [short_digest((folder / CARD_FILE).read_bytes()), weights_digest(folder)]
    shared = [*stored, code_version(), model.network.crf is None, model.views.ending(), clear]
    return lambda photo: short_digest(
        repr([*shared, photo.pixel_size, photo.pixel_aspect, photo.side_state]).encode()
    )


def _fill_folder(
    context: Context,
    folder: OutputFolder,
    pending: list[Job],
    done: list[Job],
    results: Generator[Outcome, None, None],
    options: PredictOptions,
) -> _Labelled:
    """Labels the pending photos, and brings the folder's tables up to date, also after an interruption."""
    earlier = folder.outputs()
    folder.withdraw(pending)
    outcomes: dict[str, list[Problem]] = {}
    try:
        with closing(results):
            for address, problems in context.counted("Labelling", results, len(pending)):
                outcomes[address] = problems
    finally:
        succeeded = {address for address, problems in outcomes.items() if not _failures(problems)}
        made = [job for job in pending if job.photo.address in succeeded]
        jobs = sorted([*done, *made], key=lambda job: job.photo.address)
        remove_superseded(earlier, jobs)
        with waiting("Measuring the objects" if options.objects else "Writing the tables"):
            objects = folder.describe(jobs, options.objects, options.least_area)
    remarks = {job.photo.address: Remarks.read(job.outputs[LABELS]) for job in jobs}
    _record_marks(context.workspace, [remarks[job.photo.address] for job in made])
    return _Labelled(jobs, remarks, objects, [p for problems in outcomes.values() for p in problems])


def _label_all(
    context: Context, model: Model, jobs: list[Job], outline: Outline | None, out: Path, clear: str | None
) -> Generator[Outcome, None, None]:
    task = partial(label_photo, clear=model.classes.index(clear) if clear else None)
    photos = Files([job.photo.path for job in jobs], for_network=True)
    if outline:
        executor: Executor = OutlineExecutor(context.resources, outline, out)
    else:
        executor = context.file_executor(photos, [out, *{path.parent for path in photos.paths}])
    if executor.is_local and not executor.on_gpus and len(jobs) <= MOST_IN_TURN:
        with memory_reused():
            yield from (task(model, job) for job in jobs)
    else:
        yield from executor.map_with_model(model, task, jobs)


def _record_marks(workspace: Workspace, remarks: list[Remarks]) -> None:
    """Lets the workspace know these labels even after another program has saved them without their notes."""
    with suppress(OSError):  # predicting needs no workspace that can be written to, and it starts none
        if remarks and workspace.names("datasets"):
            DraftRecord(marks=[remark.mark for remark in remarks if remark.mark], files={}).keep_in(workspace)


def _write_drafts(drafts: Drafts, labelled: _Labelled, out: Path, model: Model) -> None:
    """Makes them from the index PNGs, so that a photo that was labelled before needs no pass."""

    def draft(job: Job) -> Draft:
        photo, labels = job.photo.path, job.outputs[LABELS]
        name = files.plain_text(labels.relative_to(out).with_suffix("").as_posix())
        return Draft(name, files.read_bytes(photo), photo.suffix, read_labels(labels), model.card.levels)

    has_void = any(remarks.has_void for remarks in labelled.remarks.values())
    with waiting("Writing the drafts"):
        drafts.write(map(draft, labelled.jobs), has_void)


def _warn_of_renamed(jobs: list[Job]) -> None:
    renamed = [job for job in jobs if job.outputs[LABELS].stem != job.photo.name.name]
    for job in renamed[:MOST_LISTED]:
        log.warning("The name is taken, so %s is labelled in %s", job.photo.address, job.outputs[LABELS].name)
    if (unlisted := len(renamed) - MOST_LISTED) > 0:
        log.warning("So are %d more. With --json, each photo is listed with its file", unlisted)


def _warn_of_doubts(problems: list[Problem]) -> list[str]:
    """Logs the first few doubts, and returns all."""
    warnings = sorted(f"{doubt.subject}: {doubt.cause}" for doubt in problems if isinstance(doubt, Doubt))
    for warning in warnings[:MOST_LISTED]:
        log.warning("%s", warning)
    if (unlisted := len(warnings) - MOST_LISTED) > 0:
        log.warning("There are %d more such warnings, which --json lists", unlisted)
    return warnings


def _failures(problems: list[Problem]) -> list[Problem]:
    return [problem for problem in problems if not isinstance(problem, Doubt)]


def _refuse_bad_photos(problems: list[Problem], photos: int) -> None:
    failures = sorted(_failures(problems), key=lambda problem: problem.subject)
    if not failures:
        return
    first, *others = failures
    lines = [first.fix]
    if others:
        lines += [f"Other bad files ({len(others)}):", *(f"  {p.subject}" for p in others[:MOST_LISTED])]
    if photos > len(failures):
        lines.append(f"The other photos ({photos - len(failures)}) are labelled.")
    raise InputError(first.subject, first.cause, "\n".join(lines))
