"""The prediction stage: photos become index PNGs. Repeating it resumes."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from pydantic import Field

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.photos import photo_doubts, to_rgb
from scenelab.models.stored import CARD_FILE, WEIGHTS_FILE
from scenelab.models.views import SINGLE_PASS, Views
from scenelab.pipeline.compute.actor_pool import engine_for_model, labels_on_cpus, map_with_model
from scenelab.pipeline.compute.engine import are_many_files
from scenelab.pipeline.compute.nodes import is_seen_everywhere
from scenelab.pipeline.data.pictures import overlay
from scenelab.pipeline.data.prediction_files import (
    CONFIDENCE,
    LABELS,
    OVERLAYS,
    Job,
    Note,
    Photo,
    label_picture,
    plan,
    short_digest,
    write,
)
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.sources import Opened, open_files
from scenelab.pipeline.formats.decoding import decoding, open_raster
from scenelab.pipeline.formats.problems import Doubt, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.recipe import Device, Engine
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.store.credentials import without_secrets
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.workspace import Workspace, writable_folder

log = logging.getLogger(__name__)

MOST_WITHOUT_RAY = 200  # even with a cluster at hand, these are done before its actors have started
MOST_IN_TURN = 8  # on CPUs, so few photos get all threads each, and more get one thread each
LEGEND_FILE = "predicted-classes.csv"


class PredictResult(Result):
    out: str
    images: int
    already_done: int
    outputs: dict[str, str]
    """Each photo's index PNG."""
    classes: list[str]
    warnings: list[str] = Field(default_factory=list)
    """Of the photos that were labelled now, and whose levels or bands are unlike the training photos'."""

    def parts(self) -> list[str | Table]:
        earlier = f" ({self.already_done} were done before)" if self.already_done else ""
        return [f"Photos: {self.images}{earlier}\nLabels: {self.out}"]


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
) -> PredictResult:
    """Labels every readable photo, and then raises for any other."""
    if is_uri(str(out)):
        raise InputError("--out", "it cannot be a URI.", "give a folder.")
    out, folder = writable_folder(out, "--out"), find_model(workspace, model)
    with ExitStack() as stack:
        photos = _all_photos(workspace, list(map(str, inputs)), stack)
        loaded = Model.load(folder, crf, views)
        legend = _legend(loaded, out / LEGEND_FILE)
        parts = [(folder / name).read_bytes() for name in (CARD_FILE, WEIGHTS_FILE)]
        parts += [bytes([loaded.network.crf is None]), views.ending().encode()]
        task = _Task(short_digest(b"".join(parts)))
        kinds = [LABELS, *[OVERLAYS] * overlays, *[CONFIDENCE] * confidence]
        pending, done = plan(photos, out, kinds, task.model)
        _warn_of_renamed(pending, out)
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
        if len(problems) < len(photos):
            (out / LEGEND_FILE).write_bytes(legend)
        if problems:
            raise _refusal(problems, len(photos))
    outputs = {job.photo.address: files.plain_text(str(job.outputs[LABELS])) for job in (*done, *pending)}
    return PredictResult(
        out=str(out),
        images=len(photos),
        already_done=len(done),
        outputs=outputs,
        classes=loaded.classes,
        warnings=warnings,
    )


@dataclass(frozen=True)
class _Task:
    model: str
    """Its digest."""

    def __call__(self, model: Model, job: Job) -> list[Problem]:
        """Why the photo cannot be labelled, or the doubts about its labels."""
        try:
            content = files.read_bytes(job.photo.path)
            raster = open_raster(job.photo.path, content)
            with decoding(job.photo.path):
                photo, doubts = to_rgb(raster, model.card.levels), photo_doubts(raster, model.card.levels)
        except Problem as problem:
            return [problem]
        result, note = (
            model.label(photo, with_confidence=CONFIDENCE in job.outputs),
            Note.of(job.photo, content, self.model),
        )
        if OVERLAYS in job.outputs:
            write(overlay(photo, result.labels, model.card.palette), job.outputs[OVERLAYS], note)
        if result.confidence is not None:
            write(
                Image.fromarray((255 * result.confidence + 0.5).astype(np.uint8)),
                job.outputs[CONFIDENCE],
                note,
            )
        write(label_picture(result.labels, model.card.palette), job.outputs[LABELS], note)
        return [
            Doubt(job.photo.address, cause, "give photos as the model's own were saved.") for cause in doubts
        ]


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


def _all_photos(workspace: Workspace, inputs: list[str], stack: ExitStack) -> list[Photo]:
    """Each photo once. Earlier predictions among them are no photos."""
    photos: dict[str, Photo] = {}
    for reference in inputs:
        if not is_uri(reference) and not (reference and Path(reference).expanduser().exists()):
            raise InputError(reference, "no such file or folder.", "give photos, or folders or URIs of them.")
        for photo in _photos(stack.enter_context(open_files(workspace, reference))):
            if is_uri(reference) and "?" in reference:  # the query may choose the photo, and may be secret
                photo = replace(photo, address=f"{photo.address}#{short_digest(photo.path.read_bytes())[:8]}")
            if not Note.read(photo.path):
                photos[photo.address] = photo
    if not photos:
        raise InputError(without_secrets(inputs[0]), "it holds no photos.", "give files such as JPEG or PNG.")
    return list(photos.values())


def _photos(opened: Opened) -> list[Photo]:
    """A folder's photos keep their subfolders."""
    if not opened.folder.is_dir():
        return [Photo(opened.folder, opened.shown(str(opened.folder)), PurePosixPath(opened.folder.stem))]
    return [
        Photo(path, opened.shown(str(path)), PurePosixPath(path.relative_to(opened.folder).with_suffix("")))
        for path in files.walk(opened.folder)
        if files.is_picture(path)
    ]


def _warn_of_renamed(jobs: list[Job], out: Path) -> None:
    renamed = [job for job in jobs if job.outputs[LABELS] != out / f"{job.photo.name}.png"]
    for job in renamed[:5]:
        log.warning("The name is taken, so %s is labelled in %s", job.photo.address, job.outputs[LABELS].name)
    if len(renamed) > 5:
        log.warning("So are %d more. With --json, each photo is listed with its file", len(renamed) - 5)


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
